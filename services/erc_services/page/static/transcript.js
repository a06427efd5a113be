// The turns, with an arrow from each cause to the emotion that it explains.
//
// Every line has its own row of a grid, and an arrow is a box that spans rows. So nothing is measured, and
// the arrows are correct at any width and in print.

import { drawCauseButton, drawCorrectionLabel, drawCorrectionPanel } from "./corrections.js";
import { createElement, updateChildren, createSvgElement } from "./dom.js";
import { drawIcon, drawSentimentMarker } from "./icons.js";
import { capitalize, formatLanguage, formatTime, formatPercent } from "./format.js";
import { drawHighlightedText, findExcerptRanges } from "./highlight.js";

const ARROW_LANE_COUNT = 4;
const NOTE_LABELS = { status: "Status", raised: "Alert", cleared: "Alert cleared" };

export class Transcript {
  #rows = new Map();
  #firstLine = null;
  #editedTurn = 0; // the turn whose correction panel is open
  #redraw = null;
  #arrows = createElement("div", { class: "arrows", "aria-hidden": "true" });
  #list = createElement("div", { class: "lines", role: "list" });
  element = createElement("div", { class: "transcript" }, this.#arrows, this.#list);

  /** `onNavigate` is called with a turn's number when the user follows a cause to it, and `onEdit` before a correction. */
  constructor(onNavigate, onEdit) {
    Object.assign(this, { onNavigate, onEdit });
  }

  /**
   * `lines` are all of the call's, and one that has not changed is the same object as before.
   * The sentences that `alerts` quote are highlighted. With `saveAction`, an emotion can be corrected to one of `labels`.
   */
  show(lines, options) {
    const { hasTimestamps, alerts, saveAction } = options;
    this.#redraw = () => this.show(lines, options);
    const turns = lines.filter((line) => line.type === "turn");
    const excerptsByTurn = collectExcerpts(turns, alerts);
    const isMultilingual = new Set(turns.map((turn) => turn.language).filter(Boolean)).size > 1;
    const editedTurn = saveAction ? this.#editedTurn : 0;
    const [firstLine, lastLine] = [lines[0]?.line ?? Infinity, lines.at(-1)?.line ?? 0];
    const hasEarlierLines = firstLine < (this.#rows.keys().next().value ?? Infinity);
    if (hasEarlierLines) this.#firstLine = firstLine;
    for (const [number, row] of this.#rows) {
      if ((hasEarlierLines || number < firstLine || number > lastLine) && this.#rows.delete(number)) row.element.remove();
    }
    for (const line of lines) {
      if (!this.#rows.has(line.line)) {
        const element = createElement("div", { role: "listitem", tabindex: -1 });
        element.style.gridRow = this.#getGridRow(line);
        this.#rows.set(line.line, { element });
        this.#list.append(element);
      }
      const row = this.#rows.get(line.line);
      const excerpts = [...(excerptsByTurn.get(line.turn) ?? [])];
      const state = { hasTimestamps, excerpts, isMultilingual, editedTurn: line.turn <= editedTurn ? editedTurn : 0, isEditable: Boolean(saveAction) };
      const serializedState = JSON.stringify(state);
      if (row.line !== line || row.serializedState !== serializedState) this.#drawLine(row.element, line, state, options);
      Object.assign(row, { line, serializedState });
    }
    this.#drawArrows(turns);
  }

  /** Scrolls to a turn and gives it the focus, if it is still rendered. */
  scrollToTurn(turn) {
    const element = this.#list.querySelector(`[data-turn="${turn}"]`);
    element?.focus({ preventScroll: true });
    element?.scrollIntoView({ block: "center" });
  }

  #getGridRow(line) {
    return line.line - this.#firstLine + 1;
  }

  #toggleCorrectionPanel(turn, element) {
    this.#editedTurn = this.#editedTurn === turn ? 0 : turn;
    this.onEdit();
    this.#redraw();
    element.scrollIntoView({ block: "nearest" });
  }

  #drawLine(element, line, state, { labels, saveAction }) {
    const { hasTimestamps, excerpts, isMultilingual, editedTurn, isEditable } = state;
    if (line.type === "note") {
      element.className = `note ${line.kind}`;
      const iconName = { status: "waiting", raised: "alert", cleared: "calm" }[line.kind];
      for (const name of ["turn", "role", "causes"]) delete element.dataset[name];
      updateChildren(element, line, () => [drawIcon(iconName), createElement("span", {}, createElement("b", {}, `${NOTE_LABELS[line.kind]}: `), line.text)]);
      return;
    }
    element.className = line.doubtful ? "turn low-confidence" : "turn";
    Object.assign(element.dataset, { turn: line.turn, role: line.role });
    const isEdited = line.turn === editedTurn && line.result !== null;
    const onEdit = isEditable && (() => this.#toggleCorrectionPanel(line.turn, element));
    updateChildren(element, [line, state], () => [
      createElement(
        "div",
        { class: "turn-header" },
        createElement("bdi", { class: "speaker-label" }, capitalize(line.speaker_label)),
        createElement("span", { class: "extent" }, `turn ${line.turn}`, hasTimestamps && ` · ${formatTime(line.start)}`, isMultilingual && line.language && ` · ${formatLanguage(line.language)}`),
        line.doubtful && createElement("span", { class: "confidence-warning" }, `words doubtful (${formatPercent(line.asr_confidence)} confidence)`),
        line.result && drawEmotionChip(line.result, onEdit, isEdited),
        line.causes.length > 0 &&
          createElement("span", { class: "cause-list" }, "caused by ", line.causes.map((cause, index) => [index > 0 && ", ", this.#drawCauseLink(line, cause)])),
        line.correction && drawCorrectionLabel(line),
        line.turn < editedTurn && drawCauseButton(line.turn, editedTurn, saveAction),
      ),
      createElement("p", { dir: "auto", lang: line.language }, drawHighlightedText(line.text, findExcerptRanges(line.text, excerpts))),
      isEdited && drawCorrectionPanel(line, labels, saveAction),
    ]);
  }

  #drawCauseLink(turn, { quote, confidence }) {
    const drawLink = () => createElement("button", { class: "link", title: quote.text ?? null, "data-key": `cause-${quote.turn}`, click: () => this.onNavigate(quote.turn) }, `turn ${quote.turn}`);
    return createElement("span", {}, quote.turn === turn.turn ? "this turn" : drawLink(), confidence !== null && ` ${formatPercent(confidence)}`);
  }

  /** Arrows from one cause share a lane, and others take the innermost that is free. Each emotion's strongest is solid. */
  #drawArrows(turns) {
    const turnsByNumber = new Map(turns.map((turn) => [turn.turn, turn]));
    const effectsByCause = new Map(turns.map((turn) => [turn, []]));
    for (const turn of turns) {
      const otherCauses = turn.causes.filter(({ quote }) => quote.turn !== turn.turn);
      otherCauses.forEach(({ quote }, index) => effectsByCause.get(turnsByNumber.get(quote.turn))?.push({ turn, isMainCause: index === 0 }));
    }
    for (const turn of turns) delete this.#rows.get(turn.line).element.dataset.causes;
    const laneEndLines = Array(ARROW_LANE_COUNT).fill(0);
    const arrows = [];
    for (const [cause, causedTurns] of effectsByCause) {
      if (!causedTurns.length) continue;
      const freeLane = laneEndLines.findIndex((line) => line < cause.line);
      const lane = freeLane >= 0 ? freeLane : laneEndLines.indexOf(Math.min(...laneEndLines));
      laneEndLines[lane] = Math.max(laneEndLines[lane], causedTurns.at(-1).turn.line);
      for (const { turn, isMainCause } of causedTurns) {
        const { sentiment } = turn.result;
        if (isMainCause) this.#rows.get(cause.line).element.dataset.causes = sentiment;
        const rows = `${this.#getGridRow(cause)} / ${this.#getGridRow(turn)}`;
        arrows.push({ from: cause.turn, to: turn.turn, sentiment, isMainCause, lane, rows });
      }
    }
    updateChildren(this.#arrows, arrows, () => arrows.map(drawArrow));
  }
}

function drawArrow({ from, to, sentiment, isMainCause, lane, rows }) {
  const arrow = createElement("div", { class: `arrow ${sentiment} ${isMainCause ? "main-cause" : "secondary-cause"}`, "data-from": from, "data-to": to });
  arrow.style.gridRow = rows;
  arrow.style.setProperty("--lane", lane);
  return arrow;
}

/** Returns the set of quoted sentences of each turn: those of alerts, and of each negative emotion's main cause. */
function collectExcerpts(turns, alerts) {
  const getMainQuote = (turn) => (turn.causes.find(({ quote }) => quote.turn !== turn.turn) ?? turn.causes[0])?.quote;
  const quotes = [...turns.filter((turn) => turn.result?.sentiment === "negative").map(getMainQuote), ...alerts.map((alert) => alert.cause)];
  const excerptsByTurn = new Map();
  for (const { turn, text } of quotes.filter((quote) => quote?.is_excerpt)) excerptsByTurn.set(turn, (excerptsByTurn.get(turn) ?? new Set()).add(text));
  return excerptsByTurn;
}

/** With `onEdit`, the chip is a button that opens the correction panel. A corrected emotion has no `confidence`. */
function drawEmotionChip({ emotion, confidence, sentiment, inputs }, onEdit, isEdited) {
  const title = `Read from ${inputs.join(", ")}`;
  const buttonAttributes = onEdit && { title: `${title}. Click to correct it`, "data-key": "emotion", "aria-expanded": String(isEdited), click: onEdit };
  return createElement(
    onEdit ? "button" : "span",
    { class: `emotion ${sentiment}`, title, ...buttonAttributes },
    createSvgElement("svg", { viewBox: "-7 -7 14 14", "aria-hidden": "true" }, drawSentimentMarker(sentiment)),
    confidence === null ? emotion : `${emotion} ${formatPercent(confidence)}`,
  );
}
