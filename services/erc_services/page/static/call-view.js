// The detail view of one call: alerts, notes, emotion timeline, talk metrics and transcript.

import { drawAlertList } from "./alert-list.js";
import { getNotices } from "./card.js";
import { applyCorrections } from "./corrections.js";
import { createElement, setChildren, setText, updateChildren } from "./dom.js";
import { formatDateTime, formatExtent, formatLanguage, formatPercent } from "./format.js";
import { applyState, drawBadge, drawIcon, drawTags } from "./icons.js";
import { drawNoteForm, drawNotes } from "./notes.js";
import { drawTimeline } from "./timeline.js";
import { TranscriptPane } from "./transcript-pane.js";

const DEFAULT_TIMELINE_WIDTH_PX = 600; // while it is not laid out, as before printing
const COPIED_NOTICE_MS = 2000;
const NOT_FOUND_MESSAGE = "This call is not on the dashboard. It has no words yet, or has been removed.";
const PENDING_MESSAGE = "Waiting for the first words…";

export class CallView {
  #lines = new Map();
  #alertList = [];
  #isPending = false;
  #initialTurn = 0;
  #session = { can_act: false, has_history: false };
  #title = createElement("h2", { tabindex: -1, dir: "auto" });
  #state = createElement("div", { class: "call-state" });
  #notices = createElement("div", { class: "notices" });
  #alerts = createElement("div", { class: "alerts" });
  #notes = createElement("div", { class: "supervisor-notes" });
  #timeline = createElement("div");
  #metrics = createElement("dl", { class: "metrics" });
  #actionError = createElement("p", { class: "action-error", role: "alert" });
  #noteForm = drawNoteForm((action) => this.#saveAction(action));
  #overview = createElement(
    "div",
    { class: "overview", tabindex: -1 },
    this.#alerts,
    this.#notes,
    createElement("h3", {}, "Emotion over time"),
    this.#timeline,
    this.#metrics,
  );

  /**
   * Only a `live` view follows the latest turn. Without `onClose`, `onErase` or `getLink` it has no such button.
   * `onAction` saves a supervisor's action, and rejects with an `Error` if it cannot.
   */
  constructor({ live, onClose, onErase, onAction, getLink }) {
    this.onAction = onAction;
    this.pane = new TranscriptPane(live);
    this.eraseButton = onErase && createElement("button", { class: "secondary", hidden: true, click: onErase }, "Erase");
    this.linkButton = getLink && navigator.clipboard && drawLinkButton(getLink);
    const closeButton = onClose && createElement("button", { class: "secondary", "aria-label": "Close the call", click: onClose }, drawIcon("close"));
    this.element = createElement(
      "section",
      { class: "call", "aria-label": "Call", hidden: true },
      createElement("header", {}, this.#title, this.eraseButton, this.linkButton, closeButton, this.#state),
      this.#notices,
      this.#overview,
      this.pane.element,
      onAction && createElement("footer", {}, this.#actionError, this.#noteForm),
    );
    new ResizeObserver(() => requestAnimationFrame(() => this.#drawTimeline())).observe(this.#timeline);
  }

  /** `session` says what the user may do. It applies from the next `showCard` and `showDetail`. */
  setSession(session) {
    this.#session = session;
  }

  /** `isPending` says that the call has begun, and its first event is expected. `turn` is scrolled to. */
  open(name, { isPending = false, turn = 0 } = {}) {
    this.element.hidden = name === null;
    this.#title.textContent = name ?? "";
    this.#initialTurn = turn;
    this.#noteForm.reset();
    this.#isPending = isPending;
    this.showCard(null);
    if (!isPending) updateChildren(this.#notices, null, () => null);
  }

  focus() {
    this.#title.focus();
  }

  /** With no `card`, the call has not begun or has been removed, or `error` says why it cannot be loaded. */
  showCard(card, error = null) {
    if (card) {
      this.#isPending = false;
      applyState(this.#state, card);
    } else this.#clear();
    setChildren(this.#state, card && [drawBadge(card), createElement("span", { class: "extent" }, describeCall(card)), drawTags(card.tags)]);
    const notices = card ? getNotices(card) : [{ state: "waiting", text: error ?? (this.#isPending ? PENDING_MESSAGE : NOT_FOUND_MESSAGE) }];
    const drawNotice = ({ state, text }) => createElement("p", { class: "notice" }, drawIcon(state), createElement("span", {}, text));
    updateChildren(this.#notices, notices, () => notices.map(drawNotice));
    this.#noteForm.hidden = !(card && this.#session.can_act);
    if (this.eraseButton) this.eraseButton.hidden = !(card?.ended && this.#session.can_act);
    if (this.linkButton) this.linkButton.hidden = !card;
    if (card) this.pane.setEnded(card.ended);
  }

  /** Lines that are equal to those shown are not redrawn, so a snapshot preserves the scroll position and the focus. */
  showDetail(detail, actions = []) {
    if (detail.is_snapshot) this.#lines.clear();
    for (const line of detail.lines) this.#lines.set(line.line, line);
    for (const number of this.#lines.keys()) if (number < detail.first_line) this.#lines.delete(number);

    const hasTimestamps = this.#getTurns().some((turn) => turn.end > 0);
    const saveAction = this.#session.can_act && ((action) => this.#saveAction(action));
    const scrollToTurn = (turn) => this.pane.scrollToTurn(turn);
    const isExpanded = this.#alerts.querySelector("details")?.open ?? false;
    this.#alertList = detail.alerts;
    this.#overview.hidden = false;
    updateChildren(this.#alerts, [detail.alerts, this.#session], () => drawAlertList(detail.alerts, { hasTimestamps, isExpanded, scrollToTurn, saveAction }));
    updateChildren(this.#notes, actions, () => drawNotes(actions));
    updateChildren(this.#metrics, detail.metrics, () => drawTalkMetrics(detail.metrics));
    this.#drawTimeline();
    this.pane.show(applyCorrections([...this.#lines.values()], actions, detail.sentiments), {
      hasTimestamps,
      alerts: detail.alerts,
      labels: Object.keys(detail.sentiments),
      saveAction: this.#session.has_history && saveAction,
    });
    if (this.#initialTurn) scrollToTurn(this.#initialTurn);
    this.#initialTurn = 0;
  }

  /** Resolves to whether `action` was saved. Its result arrives with the next detail. */
  async #saveAction(action) {
    setText(this.#actionError, "");
    try {
      await this.onAction(action);
    } catch (error) {
      setText(this.#actionError, `Not saved: ${error.message}.`);
      return false;
    }
    return true;
  }

  #getTurns() {
    return [...this.#lines.values()].filter((line) => line.type === "turn");
  }

  #drawTimeline() {
    if (this.#overview.hidden) return;
    const width = this.#timeline.clientWidth || DEFAULT_TIMELINE_WIDTH_PX;
    setChildren(this.#timeline, drawTimeline(this.#getTurns(), this.#alertList, width, (turn) => this.pane.scrollToTurn(turn)));
  }

  #clear() {
    this.#lines.clear();
    this.#alertList = [];
    this.pane.clear();
    setChildren(this.#timeline);
    setText(this.#actionError, "");
    for (const element of [this.#alerts, this.#notes, this.#metrics]) updateChildren(element, null, () => null);
    this.#overview.hidden = true;
  }
}

function describeCall(card) {
  const startTime = card.ended && card.started_at && formatDateTime(card.started_at);
  return [startTime, formatExtent(card), card.ended && `risk ${card.risk}`, formatLanguage(card.language)].filter(Boolean).join(" · ");
}

function drawLinkButton(getLink) {
  const click = async () => {
    await navigator.clipboard.writeText(getLink());
    setChildren(button, drawIcon("check"));
    setTimeout(() => setChildren(button, drawIcon("link")), COPIED_NOTICE_MS);
  };
  const label = "Copy the link to this call";
  const button = createElement("button", { class: "secondary", "aria-label": label, title: label, click }, drawIcon("link"));
  return button;
}

/** Turns without times have a share of the words, and no other metric. */
function drawTalkMetrics({ speakers, dead_air, longest_monologue }) {
  const drawMetric = (label, ...value) => createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, value));
  const drawValue = (value, speakerLabel) => createElement("span", {}, createElement("b", {}, value), " ", createElement("bdi", {}, speakerLabel));
  const shares = speakers.map((speaker) => drawValue(formatPercent(speaker.share), speaker.speaker_label));
  if (!longest_monologue) return speakers.length > 0 && drawMetric("Share of words", shares);
  const [monologueLabel, monologueSeconds] = longest_monologue;
  const interruptions = speakers
    .filter((speaker) => speaker.interruptions)
    .map((speaker) => drawValue(String(speaker.interruptions), speaker.speaker_label));
  return [
    drawMetric("Talk share", shares),
    drawMetric("Interruptions", interruptions.length ? interruptions : createElement("b", {}, "0")),
    drawMetric("Dead air", createElement("b", {}, `${Math.round(dead_air)} s`)),
    drawMetric("Longest monologue", drawValue(`${Math.round(monologueSeconds)} s`, monologueLabel)),
  ];
}
