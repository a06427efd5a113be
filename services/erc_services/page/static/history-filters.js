// The filters that the history's pages share: a period and tags. dashboard/history_routes.py parses their query.

import { getJson } from "./api.js";
import { createElement, setChildren } from "./dom.js";
import { drawIcon } from "./icons.js";

const PERIOD_LABELS = { 1: "Today", 7: "Last 7 days", 30: "Last 30 days", custom: "Between dates" };

/** Returns a `select` with the empty option `emptyLabel`, and then one for each [value, label] of `options`. */
export function drawSelect(label, emptyLabel, options, onChange) {
  const select = createElement("select", { "aria-label": label, change: onChange });
  setSelectOptions(select, emptyLabel, options);
  return select;
}

export function setSelectOptions(select, emptyLabel, options) {
  setChildren(select, [["", emptyLabel], ...options].map(([value, label]) => createElement("option", { value }, label)));
}

/** Returns the RFC 3339 time of the local midnight `dayOffset` days after `date`. */
function getMidnight(date, dayOffset) {
  return new Date(date.getFullYear(), date.getMonth(), date.getDate() + dayOffset).toISOString();
}

export class HistoryFilters {
  #tags = [];
  #chips = createElement("span", { class: "tag-chips" });

  /** `onChange` is called when the user changes a filter. `emptyPeriodLabel` describes a query without dates. */
  constructor(onChange, emptyPeriodLabel = "Any time") {
    this.onChange = onChange;
    this.periodSelect = drawSelect("Period", emptyPeriodLabel, Object.entries(PERIOD_LABELS), () => this.#handleChange());
    const drawDateInput = (label) => createElement("input", { type: "date", max: "9999-01-01", "aria-label": label, change: onChange });
    [this.fromInput, this.toInput] = [drawDateInput("From"), drawDateInput("To")];
    this.dateRange = createElement("span", { class: "date-range", hidden: true }, this.fromInput, "to", this.toInput);
    this.tagSelect = drawSelect("Tag", "Any tag", [], () => {
      this.#tags = [...new Set([...this.#tags, this.tagSelect.value])].filter(Boolean);
      this.tagSelect.value = "";
      this.#handleChange();
    });
    this.element = createElement("div", { class: "history-filters" }, this.periodSelect, this.dateRange, this.tagSelect, this.#chips);
  }

  /** Loads the tags of the calls that the user may see. Returns the server's answer, or null if there is none. */
  async loadOptions() {
    const options = await getJson("filter-options").catch(() => null);
    if (options) setSelectOptions(this.tagSelect, "Any tag", options.tags.map((tag) => [tag, tag]));
    this.#draw();
    return options;
  }

  applyUrlParameters(parameters) {
    this.periodSelect.value = Object.hasOwn(PERIOD_LABELS, parameters.get("period")) ? parameters.get("period") : "";
    this.fromInput.value = parameters.get("from") ?? "";
    this.toInput.value = parameters.get("to") ?? "";
    this.#tags = parameters.getAll("tag");
    this.#draw();
  }

  getUrlParameters() {
    const dates = this.periodSelect.value === "custom" ? [["from", this.fromInput.value], ["to", this.toInput.value]] : [];
    return [["period", this.periodSelect.value], ...dates, ...this.#tags.map((tag) => ["tag", tag])];
  }

  /** Returns the [key, value] pairs for the server. Days are the browser's local ones, and both ends are included. */
  getQueryParameters() {
    const period = this.periodSelect.value;
    const getBound = (input, dayOffset) => input.value && input.validity.valid ? getMidnight(new Date(`${input.value}T12:00`), dayOffset) : "";
    let bounds = [];
    if (period === "custom") bounds = [["since", getBound(this.fromInput, 0)], ["until", getBound(this.toInput, 1)]];
    else if (period) bounds = [["since", getMidnight(new Date(), 1 - Number(period))], ["until", getMidnight(new Date(), 1)]];
    return [...bounds, ...this.#tags.map((tag) => ["tag", tag])];
  }

  #handleChange() {
    this.#draw();
    this.onChange();
  }

  #draw() {
    this.dateRange.hidden = this.periodSelect.value !== "custom";
    this.tagSelect.options[0].textContent = this.#tags.length ? "Add a tag" : "Any tag";
    const drawChip = (tag) => {
      const click = () => {
        this.#tags = this.#tags.filter((other) => other !== tag);
        this.tagSelect.focus();
        this.#handleChange();
      };
      return createElement("button", { type: "button", class: "secondary", "aria-label": `Remove the tag ${tag}`, click }, createElement("bdi", {}, tag), drawIcon("close"));
    };
    setChildren(this.#chips, this.#tags.map(drawChip));
  }
}
