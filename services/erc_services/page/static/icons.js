// Icons and labels, so that no state or sentiment is shown by colour alone.

import { createElement, createSvgElement } from "./dom.js";

const CIRCLE_PATH = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";
const ICON_PATHS = {
  alert: "M8 2 1.5 13.5h13zM8 6.5v3M8 11.6v.1",
  upset: `${CIRCLE_PATH}M5.5 11q2.5-2.6 5 0M6 6.3v.2M10 6.3v.2`,
  unmonitored: `${CIRCLE_PATH}M3.6 12.4l8.8-8.8`,
  incomplete: "M8 1.75a6.25 6.25 0 1 0 6.25 6.25H8zM10.5 2.3l.1.1M12.4 3.6v.1M13.7 5.5v.1",
  recovered: `${CIRCLE_PATH}M4.8 7.2l2 3 4.2-4.2M8.8 5.8h2.4v2.4`,
  waiting: `${CIRCLE_PATH}M8 4.5V8l2.3 1.5`,
  calm: `${CIRCLE_PATH}M5.2 8.2l2 2 3.6-4.2`,
  logo: "M1.5 8h3L6.3 3l3.4 10 1.8-5h3",
  check: "M3 8.5l3.2 3.2L13 4.5",
  link: "M6.8 9.2a2.8 2.8 0 0 0 4 0l2.2-2.2a2.8 2.8 0 0 0-4-4l-.7.7M9.2 6.8a2.8 2.8 0 0 0-4 0L3 9a2.8 2.8 0 0 0 4 4l.7-.7",
  voices: "M6 3a2.3 2.3 0 1 0 0 4.6A2.3 2.3 0 1 0 6 3M1.8 13.2a4.2 3.6 0 0 1 8.4 0M10.6 3.3a2.3 2.3 0 0 1 0 4M12 10a4 3.6 0 0 1 2.3 3.2",
  close: "M3.5 3.5l9 9M12.5 3.5l-9 9",
};
const SENTIMENT_PATHS = {
  negative: "M-5.5-4.5h11L0 5.5z",
  neutral: "M0-4a4 4 0 1 0 0 8a4 4 0 1 0 0-8",
  positive: "M-5.5 4.5h11L0-5.5z",
};

/** Both are in the wall's order. An ended call's state is its outcome. */
export const LIVE_STATE_LABELS = {
  alert: "Alert",
  upset: "Upset",
  unmonitored: "Not monitored",
  incomplete: "Incomplete",
  waiting: "Waiting",
  calm: "Calm",
};
export const OUTCOME_LABELS = {
  upset: "Ended upset",
  incomplete: "Incomplete",
  recovered: "Recovered",
  calm: "Ended calm",
};
const SEVERITY_LABELS = { critical: "Needs help", warning: "Warning", info: "Notice" };

export function drawIcon(name) {
  return createSvgElement("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, createSvgElement("path", { d: ICON_PATHS[name] }));
}

/** Centred on the origin. */
export function drawSentimentMarker(sentiment) {
  return createSvgElement("path", { class: `mark ${sentiment}`, d: SENTIMENT_PATHS[sentiment] });
}

function getStateLabel(card) {
  return card.ended ? OUTCOME_LABELS[card.state] : (SEVERITY_LABELS[card.severity] ?? LIVE_STATE_LABELS[card.state]);
}

export function drawBadge(card, label = getStateLabel(card)) {
  return createElement("span", { class: "badge" }, drawIcon(card.state), label);
}

/** Sets the attributes that choose `element`'s colour. */
export function applyState(element, card) {
  element.dataset.state = card.state;
  element.dataset.severity = (card.state === "alert" || card.state === "upset") && card.severity ? card.severity : "";
}

/** `user` is null for an alert that nobody has taken, and empty if it was taken through a shared credential. */
export function drawTakenLabel(user) {
  const text = user ? `Taken by ${user}` : "Taken";
  return user !== null && createElement("span", { class: "taken", title: text }, drawIcon("check"), createElement("bdi", {}, text));
}

export function drawTags(tags) {
  return tags.map((tag) => createElement("bdi", { class: "tag", title: tag }, tag));
}
