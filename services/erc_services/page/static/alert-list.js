// A call's alerts, each with its cause and who has taken it.

import { drawAge } from "./ages.js";
import { createElement } from "./dom.js";
import { capitalize, formatCount, formatTime } from "./format.js";
import { drawIcon, drawTakenLabel } from "./icons.js";

const SEVERITIES = ["critical", "warning", "info"];

/**
 * Raised alerts come first, the most severe at the top. Cleared ones are collapsed unless `isExpanded`.
 * Without `saveAction`, no alert can be acknowledged.
 */
export function drawAlertList(alerts, { isExpanded, ...options }) {
  const newestFirst = alerts.toReversed();
  const raised = newestFirst.filter((alert) => !alert.cleared).sort((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));
  const cleared = newestFirst.filter((alert) => alert.cleared);
  const draw = (alert) => drawAlert(alert, options);
  const summary = createElement("summary", { "data-key": "cleared" }, formatCount(cleared.length, "cleared alert"));
  return [raised.map(draw), cleared.length > 0 && createElement("details", { open: isExpanded }, summary, cleared.map(draw))];
}

function drawAlert(alert, { hasTimestamps, scrollToTurn, saveAction }) {
  const { cause } = alert;
  const position = hasTimestamps ? formatTime(alert.time) : `turn ${alert.turn}`;
  const details = [alert.cleared && "cleared", alert.severity, `rule ${alert.rule}`, position].filter(Boolean).join(" · ");
  const age = drawAge(alert.raised_at);
  const isTaken = alert.taken_by !== null;
  const click = () => saveAction({ kind: isTaken ? "release" : "acknowledgement", alert: alert.id });
  const button = saveAction && !alert.cleared && createElement("button", { class: isTaken ? "link" : "secondary", "data-key": alert.id, click }, isTaken ? "Release" : "Acknowledge");
  return createElement(
    "div",
    { class: alert.cleared ? "alert cleared" : "alert", "data-state": "alert", "data-severity": alert.severity },
    createElement(
      "div",
      { class: "alert-text" },
      createElement(
        "div",
        { class: "row" },
        createElement("b", {}, drawIcon(alert.cleared ? "calm" : "alert"), capitalize(alert.message)),
        createElement("span", { class: "extent" }, details, age && [" · ", age]),
      ),
      cause &&
        createElement(
          "p",
          {},
          createElement(
            "button",
            { class: "link", "data-key": `${alert.turn} ${alert.rule}`, click: () => scrollToTurn(cause.turn) },
            ["Cause, ", createElement("bdi", {}, cause.speaker_label), `, turn ${cause.turn}`],
          ),
          " ",
          createElement("q", { dir: "auto" }, cause.text),
        ),
    ),
    (isTaken || button) && createElement("div", { class: "alert-actions" }, drawTakenLabel(alert.taken_by), button),
  );
}
