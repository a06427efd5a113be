// The WebSocket feed, which reconnects with exponential backoff. dashboard/subscription.py describes the protocol.

import { getServerUrl } from "./api.js";

const READ_TIMEOUT_MS = 5000; // the server writes every second
const [MIN_RETRY_MS, MAX_RETRY_MS] = [250, 4000];
const ACCOUNT_CHANGED_REASON = "the account has changed";
const MAX_NAME_LENGTH = 1000; // longer than any conversation id, and within the message size limit

export function openSocket(path) {
  const url = getServerUrl(path);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url);
}

export class FeedClient {
  watchRequest = 0; // counts the calls of `watchCall`; an update names the one that it answers
  #socket = null;
  #watchedLink = null;
  #retryDelayMs = MIN_RETRY_MS;
  #timerId = null;

  /** `onUpdate` receives each update. `onDisconnect` is called for each lost or failed connection. */
  constructor(onUpdate, onDisconnect) {
    Object.assign(this, { onUpdate, onDisconnect });
    this.#connect();
  }

  /** Subscribes to the detail of the call of `link`, or of none if it is null. */
  watchCall(link) {
    this.#watchedLink = link;
    const [name, epoch, id] = [link?.call, link?.epoch, link?.id].map((value) => value?.toString().slice(0, MAX_NAME_LENGTH).toWellFormed());
    const message = JSON.stringify({ type: "watch", request: ++this.watchRequest, name, epoch, id });
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(message);
  }

  #connect() {
    const socket = (this.#socket = openSocket("feed"));
    socket.onopen = () => this.watchCall(this.#watchedLink);
    socket.onclose = ({ reason }) => (reason === ACCOUNT_CHANGED_REASON ? location.reload() : this.#handleDisconnect());
    socket.onmessage = ({ data }) => {
      this.#retryDelayMs = MIN_RETRY_MS;
      this.#resetTimer(READ_TIMEOUT_MS, () => this.#handleDisconnect());
      this.onUpdate(JSON.parse(data));
      socket.send(JSON.stringify({ type: "ack" }));
    };
    this.#resetTimer(READ_TIMEOUT_MS, () => this.#handleDisconnect());
  }

  /** Also called after READ_TIMEOUT_MS, since a network failure need not close the socket. */
  #handleDisconnect() {
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    this.#resetTimer(this.#retryDelayMs * (0.5 + Math.random() / 2), () => this.#connect());
    this.#retryDelayMs = Math.min(2 * this.#retryDelayMs, MAX_RETRY_MS);
    this.onDisconnect();
  }

  #resetTimer(delayMs, callback) {
    clearTimeout(this.#timerId);
    this.#timerId = setTimeout(callback, delayMs);
  }
}
