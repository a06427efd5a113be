// The dashboard's pages, their tabs, and the name of the user.

import { createElement, setChildren, setText } from "./dom.js";
import { InsightsPage } from "./insights.js";
import { SearchPage } from "./search.js";

/** Each class is constructed with the `Screen`. screen.js describes a page. */
const HISTORY_PAGES = {
  history: { label: "History", Page: SearchPage },
  insights: { label: "Insights", Page: InsightsPage },
};
const STORED_ONLY_PAGE_NAME = Object.keys(HISTORY_PAGES).at(-1);

export class Navigation {
  #serializedSession = null;
  #alertCount = createElement("b", { class: "alert-count", title: "Calls with an alert" });
  element = createElement("nav", { "aria-label": "Pages" });
  accountLabel = createElement("bdi", { class: "account" });

  constructor(screen, wall) {
    this.screen = screen;
    screen.setPage("live", wall);
  }

  /** The pages are rebuilt only if `session` has changed, so a reconnection keeps their results. */
  setSession(session) {
    const serialized = JSON.stringify(session);
    if (serialized === this.#serializedSession) return;
    this.#serializedSession = serialized;
    const tabs = session.has_live_calls ? [this.#drawTab("live", "Live calls", this.#alertCount)] : [];
    for (const [name, { label, Page }] of Object.entries(HISTORY_PAGES)) {
      this.screen.setPage(name, session.has_history ? new Page(this.screen) : createHistoryOffPage());
      tabs.push(this.#drawTab(name, label));
    }
    setChildren(this.element, tabs);
    const limits = [session.allowed_tags?.join(" or "), !session.can_act && "view only"];
    this.accountLabel.textContent = this.accountLabel.title = [session.user, ...limits].filter(Boolean).join(" · ");
    this.screen.defaultPageName = session.has_live_calls ? "live" : STORED_ONLY_PAGE_NAME;
    this.screen.applyUrlState();
    this.markCurrentPage();
  }

  setAlertCount(count) {
    setText(this.#alertCount, count ? String(count) : "");
  }

  markCurrentPage() {
    for (const tab of this.element.children) tab.ariaCurrent = tab.dataset.page === this.screen.pageName ? "page" : null;
  }

  /** The link is completed on use, so that the page returns with the filters that it had. */
  #drawTab(name, ...label) {
    const click = ({ currentTarget }) => (currentTarget.href = this.screen.getUrlFragment(null, name));
    return createElement("a", { href: `#view=${name}`, "data-page": name, click }, label);
  }
}

function createHistoryOffPage() {
  const element = createElement(
    "section",
    {},
    createElement(
      "div",
      { class: "history-off" },
      createElement("h2", {}, "The history is off"),
      createElement("p", {}, "Nothing is stored, so an ended call is soon forgotten. To search past calls, see what caused upsets, and correct the model, restart the server with a history:"),
      createElement("pre", {}, "erc-stream serve --history calls.db"),
      createElement("p", {}, "Or analyse calls that you have recorded:"),
      createElement("pre", {}, "erc-stream analyze calls/ --history calls.db\nerc-stream dashboard --history calls.db"),
      createElement("p", {}, "The history holds redacted text and no audio, for 90 days by default."),
    ),
  );
  return { element, applyUrlParameters() {}, getUrlParameters: () => [] };
}
