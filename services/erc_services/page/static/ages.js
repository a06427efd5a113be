// The ages of alerts, measured on the server's clock, since the browser's may differ.

import { createElement, setText } from "./dom.js";
import { formatAge } from "./format.js";

let serverOffsetSeconds = null;

const getAgeText = (time) => formatAge(Date.now() / 1000 + serverOffsetSeconds - time);

/** `time` is the server's Unix time, in seconds. */
export function setServerTime(time) {
  if (serverOffsetSeconds === null) setInterval(refreshAges, 1000);
  serverOffsetSeconds = time - Date.now() / 1000;
}

/** `time` is Unix time, or null in a report. */
export function drawAge(time) {
  return time !== null && createElement("span", { class: "age", "data-time": time }, getAgeText(time));
}

function refreshAges() {
  for (const element of document.querySelectorAll(".age")) setText(element, getAgeText(Number(element.dataset.time)));
}
