// The wall's filters: by state, by tag and by name.

import { createElement, setText } from "./dom.js";
import { drawIcon } from "./icons.js";

/** A call with an alert may be unmonitored or incomplete too, and then counts as each. */
function hasState(card, state) {
  return card.state === state || (state === "unmonitored" && card.gap !== null) || (state === "incomplete" && card.incomplete !== null);
}

export class WallFilters {
  #selectedState = null;
  #counters = new Map();
  #options = new Map();

  /** `labels` maps each state to its label. `onChange` is called when the user changes a filter. */
  constructor(labels, onChange) {
    const buttons = Object.entries(labels).map(([state, label]) => {
      const count = createElement("b", {}, "0");
      const click = () => {
        this.#selectedState = this.#selectedState === state ? null : state;
        for (const other of buttons) other.setAttribute("aria-pressed", other.dataset.state === this.#selectedState);
        onChange();
      };
      const button = createElement("button", { class: "counter", "data-state": state, "aria-pressed": "false", click }, drawIcon(state), count, label);
      this.#counters.set(state, count);
      return button;
    });
    this.tagSelect = createElement("select", { "aria-label": "Tag", change: onChange }, createElement("option", { value: "" }, "All tags"));
    this.searchInput = createElement("input", { type: "search", placeholder: "Find a call", "aria-label": "Find a call", input: onChange });
    this.element = createElement(
      "div",
      { class: "filters" },
      createElement("div", { role: "group", "aria-label": "Calls by state" }, buttons),
      createElement("div", { role: "search" }, this.tagSelect, this.searchInput),
    );
  }

  /** Ignores the state filter, as the counters do. */
  matchesTagAndSearch(card) {
    const [tag, text] = [this.tagSelect.value, this.searchInput.value.trim().toLowerCase()];
    return (!tag || card.tags.includes(tag)) && (!text || [card.name, ...card.tags].some((word) => word.toLowerCase().includes(text)));
  }

  matchesAll(card) {
    return this.matchesTagAndSearch(card) && (!this.#selectedState || hasState(card, this.#selectedState));
  }

  updateCounts(cards) {
    for (const [state, counter] of this.#counters) {
      const count = cards.filter((card) => hasState(card, state)).length;
      setText(counter, String(count));
      counter.parentNode.classList.toggle("zero-count", count === 0);
    }
  }

  /** `selectedTag` stays an option even if it is not in `tags`: removing it would clear the filter. */
  setTagOptions(tags, selectedTag = this.tagSelect.value) {
    tags.add(selectedTag).delete("");
    for (const [tag, option] of this.#options) {
      if (!tags.has(tag) && this.#options.delete(tag)) option.remove();
    }
    const added = [...tags].filter((tag) => !this.#options.has(tag));
    for (const tag of added) this.#options.set(tag, createElement("option", { value: tag }, tag));
    if (added.length) {
      let next = null;
      for (const tag of [...tags].sort().reverse()) {
        const option = this.#options.get(tag);
        if (!option.parentNode) this.tagSelect.insertBefore(option, next);
        next = option;
      }
    }
    if (this.tagSelect.value !== selectedTag) this.tagSelect.value = selectedTag;
  }
}
