// Supervisors' corrections of a turn's emotion and cause: applying them to the lines, and the controls that make them.

import { createElement } from "./dom.js";

/** Returns `lines` with the latest corrections in `actions`. `sentiments` maps each label to its sentiment. */
export function applyCorrections(lines, actions, sentiments) {
  const latestActions = new Map(actions.map((action) => [`${action.kind} ${action.turn}`, action]));
  return lines.map((line) => {
    const [emotion, cause] = ["emotion", "cause"].map((kind) => line.result && latestActions.get(`${kind} ${line.turn}`));
    if (!emotion && !cause) return line;
    const corrected = { ...line, correction: { user: (emotion ?? cause).user, predicted: line.result.emotion, hasCause: Boolean(cause) } };
    if (emotion) corrected.result = { ...line.result, emotion: emotion.value, sentiment: sentiments[emotion.value] ?? "neutral", confidence: null };
    if (cause) corrected.causes = cause.cause_turn === null ? [] : [{ quote: { turn: cause.cause_turn }, confidence: null }];
    return corrected;
  });
}

export function drawCorrectionLabel({ correction, result }) {
  const isChanged = correction.predicted !== result.emotion;
  const verb = isChanged || correction.hasCause ? "corrected" : "confirmed";
  return createElement("span", { class: "correction-label" }, verb, correction.user && [" by ", createElement("bdi", {}, correction.user)], isChanged && ` (was ${correction.predicted})`);
}

/** Each button saves at once. Earlier turns have a `drawCauseButton` while this is shown. */
export function drawCorrectionPanel(line, labels, saveAction) {
  const drawChoice = (label, isPressed, action) =>
    createElement("button", { class: "choice", "data-key": JSON.stringify(action), "aria-pressed": String(isPressed), click: () => saveAction({ ...action, turn: line.turn }) }, label);
  const drawGroup = (label, ...controls) => createElement("div", { role: "group", "aria-label": label }, createElement("b", {}, label), controls);
  const causeTurns = line.causes.map(({ quote }) => quote.turn);
  return createElement(
    "div",
    { class: "correction-panel" },
    drawGroup("Emotion", labels.map((label) => drawChoice(label, label === line.result.emotion, { kind: "emotion", label }))),
    drawGroup(
      "Cause",
      drawChoice("this turn", String(causeTurns) === String(line.turn), { kind: "cause", cause_turn: line.turn }),
      drawChoice("nothing in the call", causeTurns.length === 0, { kind: "cause", cause_turn: null }),
      line.turn > 1 && createElement("span", { class: "muted" }, "or choose an earlier turn"),
    ),
  );
}

export function drawCauseButton(causeTurn, turn, saveAction) {
  const click = () => saveAction({ kind: "cause", turn, cause_turn: causeTurn });
  return createElement("button", { class: "choice cause-button", "data-key": "set-cause", click }, `Cause of turn ${turn}`);
}
