// The History page: past calls, worst first, filtered by their words, dates, tags, emotion and outcome.

import { getJson } from "./api.js";
import { drawQuote } from "./card.js";
import { createElement, setChildren, setText } from "./dom.js";
import { capitalize, formatCount, formatDateTime, formatExtent } from "./format.js";
import { drawHighlightedText, findWordRanges } from "./highlight.js";
import { HistoryFilters, drawSelect, setSelectOptions } from "./history-filters.js";
import { OUTCOME_LABELS, applyState, drawBadge, drawTags } from "./icons.js";
import { encodeParameters } from "./screen.js";

const DEBOUNCE_MS = 300;
const MAX_QUERY_LENGTH = 500;
const MAX_RESULT_TAG_COUNT = 4;
const EMPTY_HISTORY_MESSAGE = "No call is stored yet. Calls appear here as they are analysed.";

export class SearchPage {
  #abortController = null;
  #timerId = null;
  #emotion = "";
  #emotions = [];
  #selectedLink = null;
  #shownCount = 0;
  #status = createElement("p", { class: "result-count", role: "status" });
  #list = createElement("ul", { class: "results" });
  #moreButton = createElement("button", { class: "secondary", hidden: true, click: () => this.#loadResults(this.#shownCount) }, "Show more");

  constructor(screen) {
    this.screen = screen;
    const onChange = () => {
      screen.saveUrlState();
      this.#loadResults(0);
    };
    const input = () => {
      clearTimeout(this.#timerId);
      this.#timerId = setTimeout(onChange, DEBOUNCE_MS);
    };
    this.searchInput = createElement("input", { type: "search", maxlength: MAX_QUERY_LENGTH, placeholder: "Search what was said", "aria-label": "Search what was said", input });
    this.filters = new HistoryFilters(onChange);
    this.emotionSelect = drawSelect("Emotion", "Any emotion", [], () => {
      this.#emotion = this.emotionSelect.value;
      onChange();
    });
    this.outcomeSelect = drawSelect("Outcome", "Any outcome", Object.entries(OUTCOME_LABELS), onChange);
    const submit = (event) => {
      event.preventDefault();
      onChange();
    };
    const form = createElement("form", { class: "search-form", role: "search", submit }, this.searchInput, this.filters.element, this.emotionSelect, this.outcomeSelect, createElement("button", { hidden: true }));
    this.element = createElement("section", { "aria-label": "Past calls" }, createElement("div", { class: "search-page" }, form, this.#status, this.#list, this.#moreButton));
  }

  applyUrlParameters(parameters) {
    this.searchInput.value = parameters.get("q") ?? "";
    this.outcomeSelect.value = Object.hasOwn(OUTCOME_LABELS, parameters.get("outcome")) ? parameters.get("outcome") : "";
    this.#emotion = parameters.get("emotion") ?? "";
    this.#drawEmotionOptions();
    this.filters.applyUrlParameters(parameters);
  }

  getUrlParameters() {
    return [...this.#getOwnParameters(), ...this.filters.getUrlParameters()];
  }

  async activate() {
    this.#loadResults(0);
    this.#emotions = (await this.filters.loadOptions())?.emotions ?? this.#emotions;
    this.#drawEmotionOptions();
  }

  selectCall(link) {
    this.#selectedLink = link;
    const selected = this.#findResult(link);
    for (const result of this.#list.querySelectorAll("a")) result.ariaCurrent = result === selected ? "true" : null;
  }

  focusCall(link) {
    (this.#findResult(link) ?? this.searchInput).focus();
  }

  #findResult(link) {
    return [...this.#list.querySelectorAll("a")].find((result) => result.dataset.id === link?.id);
  }

  #getOwnParameters() {
    return [["q", this.searchInput.value.slice(0, MAX_QUERY_LENGTH)], ["emotion", this.#emotion], ["outcome", this.outcomeSelect.value]];
  }

  #drawEmotionOptions() {
    const emotions = [...new Set([...this.#emotions, this.#emotion])].filter(Boolean);
    setSelectOptions(this.emotionSelect, "Any emotion", emotions.map((emotion) => [emotion, capitalize(emotion)]));
    this.emotionSelect.value = this.#emotion;
  }

  /** A later request aborts this one, so that results never arrive out of order. */
  async #loadResults(offset) {
    clearTimeout(this.#timerId);
    this.#abortController?.abort();
    this.#abortController = new AbortController();
    const words = this.searchInput.value;
    const query = encodeParameters([...this.#getOwnParameters(), ...this.filters.getQueryParameters()]);
    this.#list.ariaBusy = "true";
    let page = { calls: [], has_more: false };
    let failure = null;
    try {
      page = await getJson(`search?${query}&offset=${offset}`, this.#abortController.signal);
    } catch (error) {
      if (error.name === "AbortError") return;
      failure = `The search failed: ${error.message}.`;
    }
    if (offset === 0) setChildren(this.#list);
    const newCalls = page.calls.filter((call) => !this.#findResult(call)); // a call that was stored meanwhile shifts the pages
    const items = newCalls.map((call) => createElement("li", {}, this.#drawResult(call, words)));
    this.#list.append(...items);
    if (offset > 0) items[0]?.firstChild.focus();
    this.#shownCount = offset + page.calls.length;
    this.#list.ariaBusy = null;
    this.#moreButton.hidden = !(page.has_more || (failure && offset > 0));
    this.#status.classList.toggle("failed", failure !== null);
    setText(this.#status, failure ?? describeResults(this.#list.children.length, page.has_more, query !== ""));
    this.selectCall(this.#selectedLink);
  }

  #drawResult(call, words) {
    const { quote } = call;
    const link = { call: call.name, id: call.id, turn: quote?.turn };
    const click = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.screen.open(link);
    };
    const result = createElement(
      "a",
      { class: "result", href: this.screen.getUrlFragment(link), "data-id": call.id, click },
      createElement(
        "span",
        { class: "result-header" },
        call.ended ? drawBadge(call) : drawBadge(call, "Not ended"),
        createElement("bdi", { class: "name", title: call.name }, call.name),
        createElement("span", { class: "extent" }, [formatDateTime(call.started_at), formatExtent(call), call.ended && `risk ${call.risk}`].filter(Boolean).join(" · ")),
      ),
      quote && drawQuote(call, drawMatch(quote.text, words)),
      call.tags.length > 0 && createElement("span", { class: "tags" }, drawTags(call.tags.slice(0, MAX_RESULT_TAG_COUNT))),
    );
    applyState(result, call);
    return result;
  }
}

/** A long turn is cut shortly before its first match, so that the match is within the lines that are shown. */
function drawMatch(text, words) {
  const [[firstMatchIndex] = [0]] = findWordRanges(text, words);
  const excerpt = firstMatchIndex > 70 ? `…${text.slice(firstMatchIndex - 40).replace(/^\S{0,20} /, "").toWellFormed()}` : text;
  return drawHighlightedText(excerpt, findWordRanges(excerpt, words));
}

function describeResults(count, hasMore, isFiltered) {
  if (count === 0) return isFiltered ? "No call matches." : EMPTY_HISTORY_MESSAGE;
  return hasMore ? `The worst ${count} calls` : `${formatCount(count, "call")}${count > 1 ? ", worst first" : ""}`;
}
