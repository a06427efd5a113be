// The scrolling transcript. On a live page it follows the latest turn until the user scrolls up.

import { createElement, setChildren } from "./dom.js";
import { Transcript } from "./transcript.js";

const END_TOLERANCE_PX = 24;

export class TranscriptPane {
  #isFollowing = false;
  #isEnded = false;
  #scrollTop = 0; // as last seen or set here, so that a scroll event can distinguish scrolling from resizing
  #transcript = null;
  #droppedNotice = createElement("p", { class: "muted" }, "The beginning of this call is no longer kept here.");
  #content = createElement("div");
  #scrollArea = createElement("div", { class: "scroll-area", tabindex: 0, role: "region", "aria-label": "Transcript", scroll: () => this.#handleScroll() }, this.#droppedNotice, this.#content);
  #jumpButton = createElement("button", { class: "primary jump-button", hidden: true, click: () => this.#jumpToLatest() }, "Jump to latest");
  element = createElement("div", { class: "transcript-pane" }, this.#scrollArea, this.#jumpButton);

  constructor(live) {
    this.live = live;
    this.clear();
    if (!live) return;
    const observer = new ResizeObserver(() => this.#followLatest());
    observer.observe(this.#scrollArea);
    observer.observe(this.#content);
  }

  clear() {
    this.#transcript = new Transcript((turn) => this.scrollToTurn(turn), () => this.#setFollowing(false));
    setChildren(this.#content, this.#transcript.element);
    this.#scrollTop = 0;
    this.#setFollowing(true);
    this.element.hidden = true;
  }

  /** A call that had ended before it was opened is shown from its beginning. */
  setEnded(isEnded) {
    this.#isEnded = isEnded;
    if (this.element.hidden) this.element.classList.toggle("past-call", isEnded);
    this.#setFollowing(this.#isFollowing && !(isEnded && this.element.hidden));
  }

  /** `options` are those of `Transcript.show`. */
  show(lines, options) {
    this.#handleScroll(); // the event of a scroll in this frame has not been dispatched yet
    this.element.hidden = false;
    this.#droppedNotice.hidden = !(lines[0]?.line > 1);
    this.#transcript.show(lines, options);
    this.#followLatest();
  }

  /** Stops following, even if `turn` is near the end: later turns would scroll it away. */
  scrollToTurn(turn) {
    this.#setFollowing(false);
    this.#transcript.scrollToTurn(turn);
    this.#scrollTop = this.#scrollArea.scrollTop;
  }

  #setFollowing(isFollowing) {
    this.#isFollowing = this.live && isFollowing;
    if (isFollowing && document.activeElement === this.#jumpButton) this.#scrollArea.focus({ preventScroll: true });
    this.#jumpButton.hidden = !this.live || isFollowing || this.#isEnded;
  }

  #jumpToLatest() {
    this.#setFollowing(true);
    this.#followLatest();
  }

  #followLatest() {
    if (!this.#isFollowing) return;
    this.#scrollArea.scrollTop = this.#scrollArea.scrollHeight;
    this.#scrollTop = this.#scrollArea.scrollTop;
  }

  #handleScroll() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scrollArea;
    const isAtEnd = scrollHeight - scrollTop - clientHeight < END_TOLERANCE_PX;
    if (scrollTop < this.#scrollTop && !isAtEnd) this.#setFollowing(false);
    if (scrollTop > this.#scrollTop && isAtEnd) this.#setFollowing(true);
    this.#scrollTop = scrollTop;
  }
}
