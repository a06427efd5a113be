// The dashboard's entry point.

import { setServerTime } from "./ages.js";
import { postJson, sendRequest } from "./api.js";
import { createElement, setText } from "./dom.js";
import { FeedClient } from "./feed.js";
import { LIVE_STATE_LABELS } from "./icons.js";
import { Navigation } from "./navigation.js";
import { Screen, drawTopBar, encodeParameters } from "./screen.js";
import { TryIt } from "./try-it.js";
import { Wall } from "./wall.js";

const CONNECTION_STATES = {
  live: { label: "Live" },
  offline: {
    label: "Disconnected",
    gap: "this page is disconnected",
    banner: "This page has lost the server, and is trying again. Until then no call is being monitored here.",
  },
  unready: {
    label: "Engine not ready",
    gap: "the engine is not ready",
    banner: "No call is being monitored: the server is starting, the workers are down, or Kafka does not answer.",
  },
  stored: { label: "Past calls only" },
};
const OVER_CAPACITY_MESSAGE = "There are more live calls than the dashboard holds, so the least recently active are not shown.";

const cards = new Map(); // as last received, by name
let watchedCall = null; // as last received
let connectionState = null;
let session = null;

const connectionIndicator = createElement("span", { class: "connection-status", role: "status" }, "Connecting");
const banner = createElement("p", { class: "banner", role: "alert" });
const liveRegion = createElement("p", { class: "visually-hidden", role: "log" });
const screen = new Screen({
  live: true,
  onWatch: (link) => {
    watchedCall = null;
    feed.watchCall(link);
  },
  onPageChange: () => navigation.markCurrentPage(),
  onErase: eraseCall,
  onAction: (action) => postJson(`actions?${encodeWatchedCall()}`, action),
  getLink: () => new URL(`#${encodeWatchedCall("call")}`, Object.assign(new URL(location.href), { username: "", password: "" })).href,
});
const wall = new Wall(screen, { live: true });
const navigation = new Navigation(screen, wall);
const tryIt = new TryIt((name) => screen.open({ call: name }, true));
const feed = new FeedClient(applyUpdate, () => showCards("offline", [], [], false));
const topBar = drawTopBar(null, navigation.element, connectionIndicator, navigation.accountLabel, tryIt.button);
document.body.append(topBar, banner, tryIt.element, screen.element, liveRegion);

function applyUpdate(update) {
  setServerTime(update.time);
  if (update.session) {
    session = update.session;
    screen.view.setSession(session);
    navigation.setSession(session);
  }
  const updatedNames = new Set(update.cards.map((card) => card.name));
  const removedNames = update.is_snapshot ? [...cards.keys()].filter((name) => !updatedNames.has(name)) : update.removed;
  const newlyAlertedCards = update.cards.filter((card) => isAlerted(card) && !isAlerted(cards.get(card.name)));
  if (newlyAlertedCards.length) setText(liveRegion, newlyAlertedCards.slice(0, 3).map((card) => `Alert on ${card.name}: ${card.headline}.`).join(" "));
  for (const name of removedNames) cards.delete(name);
  for (const card of update.cards) cards.set(card.name, card);
  showCards(!session.has_live_calls ? "stored" : update.ready ? "live" : "unready", update.cards, removedNames, update.over_capacity);
  if (update.watched && update.watched.request === feed.watchRequest) {
    watchedCall = update.watched;
    showWatchedCard();
    if (watchedCall.detail) screen.view.showDetail(watchedCall.detail, watchedCall.actions);
  }
  if (update.is_snapshot) tryIt.setAvailable(session.can_try_it, cards.size === 0 && screen.page === wall && !session.has_history);
}

function showCards(newConnectionState, changedCards, removedNames, isOverCapacity) {
  const isStateChanged = newConnectionState !== connectionState;
  connectionState = connectionIndicator.dataset.connection = newConnectionState;
  const redrawnCards = isStateChanged ? [...cards.values()] : changedCards;
  if (redrawnCards.length || removedNames.length || isStateChanged) wall.update(redrawnCards.map(applyConnectionGap), removedNames);
  if (isStateChanged && watchedCall) showWatchedCard();
  const { label, gap, banner: bannerText } = CONNECTION_STATES[connectionState];
  setText(connectionIndicator, label);
  setText(banner, bannerText ?? (isOverCapacity ? OVER_CAPACITY_MESSAGE : ""));
  const alertCount = [...cards.values()].filter(isAlerted).length;
  navigation.setAlertCount(alertCount);
  document.title = `${alertCount ? `(${alertCount}) ` : ""}${gap ? `${label} · ` : ""}erc-stream`;
}

function showWatchedCard() {
  screen.view.showCard(watchedCall.card && applyConnectionGap(watchedCall.card), watchedCall.error);
}

function isAlerted(card) {
  return card?.state === "alert" && !card.ended;
}

/** While no events can arrive, the states `alert` and `upset` are kept, and any other becomes `unmonitored`. */
function applyConnectionGap(card) {
  const { gap } = CONNECTION_STATES[connectionState];
  if (!gap || card.ended) return card;
  if (card.state === "alert" || card.state === "upset") return { ...card, gap };
  const rank = [Object.keys(LIVE_STATE_LABELS).indexOf("unmonitored"), 0, 0, card.rank.at(-1)];
  return { ...card, gap, rank, state: "unmonitored", headline: gap };
}

/** Identifies the conversation that is shown, even if its id has been reused since. */
function encodeWatchedCall(nameKey = "conversation") {
  return encodeParameters([[nameKey, watchedCall.card.name], ["epoch", watchedCall.card.epoch], ["id", screen.link.id]]);
}

async function eraseCall() {
  if (!confirm(`Erase this call from the dashboard${session.has_history ? " and the history" : ""}, for everyone?`)) return;
  const { link, view } = screen;
  Object.assign(view.eraseButton, { disabled: true, textContent: "Erasing…" }); // compacting a large history is slow
  try {
    await sendRequest(`calls?${encodeWatchedCall()}`, { method: "DELETE" });
  } catch (error) {
    alert(`The erasure failed: ${error.message}.`);
    return;
  } finally {
    Object.assign(view.eraseButton, { disabled: false, textContent: "Erase" });
  }
  if (screen.link === link) screen.close();
  screen.page.activate?.();
}
