// A call's card on the wall.

import { drawAge } from "./ages.js";
import { createElement, setChildren, createSvgElement } from "./dom.js";
import { capitalize, formatExtent, formatLanguage } from "./format.js";
import { applyState, drawBadge, drawIcon, drawTags, drawTakenLabel } from "./icons.js";

const MAX_CARD_TAG_COUNT = 3;

/** Returns the monitoring gap, the missing input and the second voice of `card`, each as `{ state, text }`. */
export function getNotices(card) {
  return [
    card.gap !== null && { state: "unmonitored", text: `Not monitored: ${card.gap}` },
    card.incomplete !== null && !card.gap?.includes(card.incomplete) && { state: "incomplete", text: `Incomplete: ${card.incomplete}` },
    card.second_voice !== null && { state: "voices", text: capitalize(card.second_voice) },
  ].filter(Boolean);
}

/** Renders `card` into `button`. */
export function drawCard(button, card) {
  applyState(button, card);
  button.classList.toggle("gap", card.gap !== null || card.incomplete !== null);
  const { quote } = card;
  const notice = getNotices(card).find(({ text }) => !text.endsWith(card.headline));
  const risk = card.ended && createElement("span", { class: "risk" }, `risk ${card.risk}`);
  setChildren(
    button,
    createElement("span", { class: "row" }, drawBadge(card), risk, drawAge(card.alert_raised_at), drawSparkline(card.valences)),
    createElement("span", { class: "row" }, createElement("bdi", { class: "name", title: card.name }, card.name), createElement("span", { class: "extent" }, formatExtent(card))),
    createElement("span", { class: "headline", title: card.headline }, capitalize(card.headline)),
    notice && createElement("span", { class: "card-notice", title: notice.text }, drawIcon(notice.state), notice.text),
    quote && drawQuote(card, quote.text),
    drawCardTags(card),
  );
}

/** Returns `content` in quotation marks, after the speaker of the quote of a card or a search result. */
export function drawQuote({ quote, quotes_cause }, content) {
  return createElement(
    "span",
    { class: quotes_cause ? "quote cause-quote" : "quote" },
    createElement("b", {}, quotes_cause && "Cause, ", createElement("bdi", {}, quotes_cause ? quote.speaker_label : capitalize(quote.speaker_label)), ": "),
    createElement("q", { dir: "auto" }, content),
  );
}

/** Tags past the limit are counted on the screen, and printed in full. */
function drawCardTags({ tags, taken_by, language }) {
  const elements = drawTags(tags);
  for (const element of elements.slice(MAX_CARD_TAG_COUNT)) Object.assign(element, { hidden: true, className: "tag overflow" });
  const hiddenTags = tags.slice(MAX_CARD_TAG_COUNT);
  const counter = hiddenTags.length > 0 && createElement("span", { class: "tag tag-count", title: hiddenTags.join("\n") }, `+${hiddenTags.length}`);
  const languageLabel = language && language !== "en" && createElement("span", { class: "language", title: formatLanguage(language) }, language);
  return createElement("span", { class: "tags" }, drawTakenLabel(taken_by), elements, counter, languageLabel);
}

function drawSparkline(valences) {
  if (valences.length < 2) return null;
  const points = valences.map((valence, index) => `${2 + (60 * index) / (valences.length - 1)},${10 - 8 * valence}`);
  return createSvgElement(
    "svg",
    { class: "sparkline", viewBox: "0 0 64 20", "aria-hidden": "true" },
    createSvgElement("path", { d: "M2 10h60" }),
    createSvgElement("polyline", { points: points.join(" ") }),
  );
}
