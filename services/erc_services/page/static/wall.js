// The wall of cards, sorted by rank. An update redraws only the cards in it.

import { drawCard } from "./card.js";
import { createElement, setText } from "./dom.js";
import { WallFilters } from "./filters.js";
import { LIVE_STATE_LABELS, OUTCOME_LABELS } from "./icons.js";

const INTRODUCTION_TEXT =
  "erc-stream listens to live calls, and shows what each customer feels and which words caused it. " +
  "Calls that need a supervisor come first. A call appears here with its first words.";

const compareRanks = (a, b) => a.rank.map((value, index) => value - b.rank[index]).find(Boolean) ?? 0;

class SortedCardList {
  #entries = [];
  element = createElement("ul", { class: "cards" });

  add(entry) {
    let [low, high] = [0, this.#entries.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (compareRanks(this.#entries[middle].card, entry.card) < 0) low = middle + 1;
      else high = middle;
    }
    this.element.insertBefore(entry.item, this.#entries[low]?.item ?? null);
    this.#entries.splice(low, 0, entry);
  }

  remove(entry) {
    this.#entries.splice(this.#entries.indexOf(entry), 1);
    entry.item.remove();
  }
}

export class Wall {
  #entries = new Map();
  #mainList = new SortedCardList();
  #endedList = new SortedCardList();
  #endedHeading = createElement("h2", { hidden: true }, "Ended");
  #emptyMessage = createElement("p", { class: "empty" });
  #selectedName = null;

  /** A page of `screen`. A `live` wall lists ended calls separately, and does not count them. */
  constructor(screen, { live }) {
    Object.assign(this, { screen, live });
    this.filters = new WallFilters(live ? LIVE_STATE_LABELS : OUTCOME_LABELS, () => {
      this.applyFilters();
      screen.saveUrlState();
    });
    this.element = createElement(
      "section",
      { class: "wall", "aria-label": "Calls, worst first", keydown: (event) => this.#handleNavigationKey(event) },
      this.filters.element,
      createElement("div", { class: "card-lists" }, this.#emptyMessage, this.#mainList.element, this.#endedHeading, this.#endedList.element),
    );
  }

  get searchInput() {
    return this.filters.searchInput;
  }

  applyUrlParameters(parameters) {
    this.updateTagOptions(parameters.get("tag") ?? "");
    this.applyFilters();
  }

  getUrlParameters() {
    return [["tag", this.filters.tagSelect.value]];
  }

  getCard(name) {
    return this.#entries.get(name)?.card;
  }

  /** The cards that pass the filters, in order. */
  getVisibleCards() {
    return this.#getVisibleButtons().map((button) => button.card);
  }

  /** If the focused card leaves the wall or the filter, the card that takes its index gets the focus. */
  update(cards, removedNames = []) {
    const focused = document.activeElement;
    const focusedIndex = focused.matches(".card") ? this.#getVisibleButtons().indexOf(focused) : -1;
    for (const name of removedNames) {
      const entry = this.#entries.get(name);
      entry?.list.remove(entry);
      this.#entries.delete(name);
    }
    for (const card of cards) this.#upsertCard(card);
    if (focusedIndex >= 0) {
      const buttons = this.#getVisibleButtons();
      const target = buttons.includes(focused) ? focused : (buttons[focusedIndex] ?? buttons.at(-1) ?? this.filters.searchInput);
      if (target !== document.activeElement) target.focus({ preventScroll: true });
    }
    this.updateTagOptions();
    this.#updateCounts();
  }

  updateTagOptions(selectedTag) {
    this.filters.setTagOptions(new Set([...this.#entries.values()].flatMap((entry) => entry.card.tags)), selectedTag);
  }

  applyFilters() {
    for (const entry of this.#entries.values()) entry.item.hidden = !this.filters.matchesAll(entry.card);
    this.#updateCounts();
  }

  selectCall(link) {
    const name = link?.call;
    this.#entries.get(this.#selectedName)?.button.removeAttribute("aria-current");
    this.#entries.get(name)?.button.setAttribute("aria-current", "true");
    this.#selectedName = name;
  }

  focusCall(link) {
    const entry = this.#entries.get(link?.call);
    (entry && !entry.item.hidden ? entry.button : this.filters.searchInput).focus();
  }

  #getVisibleButtons() {
    return [...this.element.querySelectorAll("li:not([hidden]) > .card")];
  }

  #upsertCard(card) {
    let entry = this.#entries.get(card.name);
    if (!entry) {
      const current = card.name === this.#selectedName && "true";
      const click = () => this.screen.open({ call: card.name, epoch: this.live ? button.card.epoch : null });
      const button = createElement("button", { class: "card", "aria-current": current, click });
      entry = { button, item: createElement("li", {}, button) };
      this.#entries.set(card.name, entry);
    }
    const list = this.live && card.ended ? this.#endedList : this.#mainList;
    const isMoved = entry.list !== list || compareRanks(entry.card, card) !== 0;
    if (isMoved) entry.list?.remove(entry);
    Object.assign(entry, { card, list });
    entry.button.card = card;
    drawCard(entry.button, card);
    entry.item.hidden = !this.filters.matchesAll(card);
    if (isMoved) list.add(entry);
  }

  #updateCounts() {
    const entries = [...this.#entries.values()];
    const main = entries.filter((entry) => entry.list === this.#mainList);
    this.filters.updateCounts(main.map((entry) => entry.card).filter((card) => this.filters.matchesTagAndSearch(card)));
    this.#endedHeading.hidden = !entries.some((entry) => entry.list === this.#endedList && !entry.item.hidden);
    this.#emptyMessage.hidden = main.some((entry) => !entry.item.hidden);
    setText(this.#emptyMessage, this.#getEmptyText(main.length));
  }

  #getEmptyText(mainCount) {
    if (!this.live) return mainCount ? "No call matches the filters." : "No conversation was analysed.";
    if (!this.#entries.size) return `No live calls. ${INTRODUCTION_TEXT}`;
    if (this.#endedHeading.hidden) return "No call matches the filters.";
    return mainCount ? "Only ended calls match the filters." : "No live calls.";
  }

  #handleNavigationKey(event) {
    if (!event.target.matches(".card") || event.altKey || event.ctrlKey || event.metaKey) return;
    const cards = this.#getVisibleButtons();
    const index = cards.indexOf(event.target);
    const columnCount = getComputedStyle(event.target.closest("ul")).gridTemplateColumns.split(" ").length;
    const indexOffsets = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount, Home: -index, End: cards.length };
    if (!Object.hasOwn(indexOffsets, event.key)) return;
    event.preventDefault();
    cards[Math.max(0, Math.min(index + indexOffsets[event.key], cards.length - 1))].focus();
  }
}
