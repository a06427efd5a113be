// The layout of one page beside the call view. The URL fragment holds the page, its filters and the open call.
//
// A page has an `element`, `applyUrlParameters(parameters)`, and `getUrlParameters()`, which returns [key, value] pairs.
// It may have `activate()`, which is called when it is shown, `selectCall(link)`, `focusCall(link)` and `searchInput`.
// A link is `{ call, epoch, id, turn }`: a conversation id, and optionally which conversation of that id, and a turn.

import { CallView } from "./call-view.js";
import { createElement } from "./dom.js";
import { drawIcon } from "./icons.js";

const LINK_KEYS = ["call", "epoch", "id", "turn"];

export function drawTopBar(subject, ...controls) {
  const title = createElement("h1", {}, drawIcon("logo"), "erc-stream", subject && createElement("span", {}, subject));
  return createElement("header", { class: "top-bar" }, title, controls);
}

/** Returns the query string of those [key, value] `pairs` that have a value. */
export function encodeParameters(pairs) {
  return String(new URLSearchParams(pairs.filter(([, value]) => (value ?? "") !== "")));
}

const encodeLink = (link) => encodeParameters(LINK_KEYS.map((key) => [key, link?.[key]]));

export class Screen {
  link = null; // of the open call
  pageName = null;
  defaultPageName = null;
  #pages = new Map();

  /** `onWatch` receives the link of the call to show, or null. `viewOptions` are passed to the `CallView`. */
  constructor({ onWatch, onPageChange, ...viewOptions }) {
    Object.assign(this, { onWatch, onPageChange });
    this.view = new CallView({ ...viewOptions, onClose: () => this.close() });
    this.element = createElement("main", {}, this.view.element);
    addEventListener("popstate", () => this.applyUrlState());
    addEventListener("keydown", (event) => this.#handleShortcut(event));
  }

  get page() {
    return this.#pages.get(this.pageName);
  }

  /** Adds or replaces the page `name`. The first is the default. */
  setPage(name, page) {
    this.#pages.get(name)?.element.remove();
    this.#pages.set(name, page);
    this.defaultPageName ??= name;
    if (name === this.pageName) this.pageName = null;
    page.element.classList.add("page");
    page.element.hidden = true;
    this.view.element.before(page.element);
  }

  /** Returns the fragment of the page `name` with its current filters, and with the call of `link` open. */
  getUrlFragment(link, name = this.pageName) {
    const pagePairs = [["view", name === "live" ? "" : name], ...this.#pages.get(name).getUrlParameters()];
    return `#${[encodeParameters(pagePairs), encodeLink(link)].filter(Boolean).join("&")}`;
  }

  /** A page calls this when the user has changed its filters. */
  saveUrlState() {
    history.replaceState(null, "", this.getUrlFragment(this.link));
  }

  /** `isPending` says that the call has begun, and its first event is expected. */
  open(link, isPending = false) {
    if (encodeLink(link) !== encodeLink(this.link)) history.pushState(null, "", this.getUrlFragment(link));
    this.#showCall(link, isPending);
    if (link && !isPending) this.view.focus();
  }

  close() {
    const { link } = this;
    this.open(null);
    this.page.focusCall?.(link);
  }

  applyUrlState() {
    const parameters = new URLSearchParams(location.hash.slice(1));
    const name = this.#pages.has(parameters.get("view")) ? parameters.get("view") : this.defaultPageName;
    const isNewPage = name !== this.pageName;
    this.pageName = name;
    for (const page of this.#pages.values()) page.element.hidden = page !== this.page;
    const previousFragment = this.getUrlFragment(null);
    this.page.applyUrlParameters(parameters);
    if (isNewPage || previousFragment !== this.getUrlFragment(null)) this.page.activate?.();
    if (isNewPage) this.onPageChange?.();
    this.#showCall(parameters.get("call") ? Object.fromEntries(LINK_KEYS.map((key) => [key, parameters.get(key)])) : null);
  }

  #showCall(link, isPending = false) {
    this.page.selectCall?.(link);
    if (encodeLink(link) === encodeLink(this.link)) return;
    this.link = link;
    this.view.open(link?.call ?? null, { isPending, turn: Number(link?.turn) });
    this.onWatch(link);
  }

  /** AltGr, which some keyboard layouts need for "/", is reported as Ctrl and Alt together. */
  #handleShortcut(event) {
    const isAltGraph = event.getModifierState("AltGraph") || (event.ctrlKey && event.altKey);
    if (event.defaultPrevented || event.isComposing || event.metaKey || (!isAltGraph && (event.altKey || event.ctrlKey))) return;
    const isTyping = event.target.matches("input, textarea");
    if (event.key === "Escape" && this.link && !(isTyping && event.target.value)) this.close();
    const searchInput = this.page?.searchInput;
    if (event.key === "/" && searchInput && !isTyping) {
      event.preventDefault();
      if (!searchInput.checkVisibility()) this.close(); // in a narrow window, the open call hides the page
      searchInput.focus();
    }
  }
}
