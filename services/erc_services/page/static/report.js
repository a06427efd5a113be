// The report's entry point. Its data is JSON in the file: each card is followed by its detail.

import { CallView } from "./call-view.js";
import { createElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { drawTopBar, Screen } from "./screen.js";
import { Wall } from "./wall.js";

const MAX_PRINTED_CALL_COUNT = 200;

const detailElements = new Map();
const reportedCards = [...document.querySelectorAll("script[data-card]")].map(readCard);
const inputErrors = [...document.querySelectorAll("script[data-input-error]")].map((script) => JSON.parse(script.textContent));

document.body.append(drawTopBar(`Report on ${formatCount(reportedCards.length, "conversation")}`));
if (inputErrors.length) document.body.append(drawInputErrors());
if (reportedCards.length === 1) document.body.append(createElement("main", { class: "single-call" }, drawCall(reportedCards[0])));
else showWall();

/** A duplicate id gets a numeric suffix, since the wall indexes cards by name. */
function readCard(script) {
  const card = JSON.parse(script.textContent);
  if (detailElements.has(card.name)) card.name += ` (${card.rank.at(-1)})`;
  detailElements.set(card.name, script.nextElementSibling);
  return card;
}

function readDetail(name) {
  return JSON.parse(detailElements.get(name).textContent);
}

function drawInputErrors() {
  return createElement(
    "details",
    { class: "input-errors", open: true },
    createElement("summary", {}, `This report lacks some input: ${formatCount(inputErrors.length, "problem")}`),
    createElement("ul", {}, inputErrors.map((message) => createElement("li", {}, message))),
  );
}

function drawCall(card) {
  const view = new CallView({ live: false });
  view.open(card.name);
  view.showCard(card);
  view.showDetail(readDetail(card.name));
  return view.element;
}

/** In print, the wall is followed by each call that matches the filters, rendered on `beforeprint`. */
function showWall() {
  const onWatch = (link) => {
    const card = wall.getCard(link?.call);
    report.view.showCard(card);
    if (card) report.view.showDetail(readDetail(card.name));
  };
  const report = new Screen({ live: false, onWatch });
  const wall = new Wall(report, { live: false });
  report.setPage("live", wall);
  const printedCalls = createElement("div", { class: "print-only" });
  document.body.append(report.element, printedCalls);
  wall.update(reportedCards);
  report.applyUrlState();
  addEventListener("beforeprint", () => {
    const cards = wall.getVisibleCards();
    const limitText = `Only the first ${MAX_PRINTED_CALL_COUNT} calls are printed in full. Use the filters to print others.`;
    const limitNotice = cards.length > MAX_PRINTED_CALL_COUNT && createElement("p", { class: "notice" }, limitText);
    setChildren(printedCalls, limitNotice, cards.slice(0, MAX_PRINTED_CALL_COUNT).map(drawCall));
  });
  addEventListener("afterprint", () => setChildren(printedCalls));
}
