// The Insights page: its filters, its requests and its exports. insights-view.js draws the result.

import { getJson, sendRequest } from "./api.js";
import { createElement, setChildren, setText } from "./dom.js";
import { HistoryFilters } from "./history-filters.js";
import { drawInsights } from "./insights-view.js";
import { encodeParameters } from "./screen.js";

export class InsightsPage {
  #abortController = null;
  #status = createElement("p", { class: "insights-status", role: "status" });
  #content = createElement("div", { class: "insights-content" });

  constructor(screen) {
    this.screen = screen;
    const onChange = () => {
      screen.saveUrlState();
      this.#loadInsights();
    };
    this.filters = new HistoryFilters(onChange, "Latest calls");
    const drawButton = (label, title, click) => createElement("button", { type: "button", class: "secondary", title, click }, label);
    const buttons = createElement(
      "div",
      { class: "insights-exports" },
      drawButton("Print", "Print this page, or save it as a PDF", () => print()),
      drawButton("Report", "Download this page as one HTML file", (event) => this.#downloadFile("insights.html", event.currentTarget)),
      drawButton("CSV", "Download a table with one row a call", (event) => this.#downloadFile("calls.csv", event.currentTarget)),
    );
    const toolbar = createElement("div", { class: "insights-toolbar" }, this.filters.element, buttons);
    this.element = createElement("section", { "aria-label": "Insights" }, createElement("div", { class: "insights" }, toolbar, this.#status, this.#content));
  }

  applyUrlParameters(parameters) {
    this.filters.applyUrlParameters(parameters);
  }

  getUrlParameters() {
    return this.filters.getUrlParameters();
  }

  activate() {
    this.#loadInsights();
    this.filters.loadOptions();
  }

  focusCall(link) {
    const quotes = [...this.#content.querySelectorAll("a[data-id]")].filter((quote) => quote.dataset.id === link?.id);
    (quotes.find((quote) => "wasOpened" in quote.dataset) ?? quotes[0])?.focus();
  }

  #getQuery() {
    const timeZone = [["time_zone", Intl.DateTimeFormat().resolvedOptions().timeZone], ["utc_offset", -new Date().getTimezoneOffset()]];
    return encodeParameters([...this.filters.getQueryParameters(), ...timeZone]);
  }

  #showStatus(text, hasFailed = false) {
    this.#status.classList.toggle("failed", hasFailed);
    setText(this.#status, text);
  }

  /** A later request aborts this one, so that results never arrive out of order. */
  async #loadInsights() {
    this.#abortController?.abort();
    this.#abortController = new AbortController();
    this.#content.ariaBusy = "true";
    this.#showStatus(this.#content.firstChild ? "" : "Grouping the causes…");
    try {
      const insights = await getJson(`insights?${this.#getQuery()}`, this.#abortController.signal);
      setChildren(this.#content, drawInsights(insights, { getQuoteLink: (quote) => this.#getQuoteLink(quote), getTagLink: (tag) => this.#getTagLink(tag) }));
      this.#showStatus("");
    } catch (error) {
      if (error.name === "AbortError") return;
      setChildren(this.#content);
      this.#showStatus(`The insights failed: ${error.message}.`, true);
    }
    this.#content.ariaBusy = null;
  }

  #getQuoteLink(quote) {
    const link = { call: quote.conversation, id: quote.call, turn: quote.turn };
    const click = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      delete this.#content.querySelector("[data-was-opened]")?.dataset.wasOpened;
      event.currentTarget.dataset.wasOpened = "";
      this.screen.open(link);
    };
    return { href: this.screen.getUrlFragment(link), "data-id": quote.call, click };
  }

  /** Returns null for a tag that is already a filter. */
  #getTagLink(tag) {
    if (this.getUrlParameters().some(([key, value]) => key === "tag" && value === tag)) return null;
    return { href: `${this.screen.getUrlFragment(null)}&${encodeParameters([["tag", tag]])}`, click: () => this.element.scrollTo(0, 0) };
  }

  /** The file is fetched here, and not through a link, so that a failure is shown on the page. */
  async #downloadFile(path, button) {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    try {
      const response = await sendRequest(`${path}?${this.#getQuery()}`);
      const href = URL.createObjectURL(await response.blob());
      createElement("a", { href, download: response.headers.get("Content-Disposition").split('"')[1] }).click();
      URL.revokeObjectURL(href);
      this.#showStatus("");
    } catch (error) {
      this.#showStatus(`The download failed: ${error.message}.`, true);
    }
    button.ariaDisabled = null;
  }
}
