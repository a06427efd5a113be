// The Insights page's charts. They are HTML boxes, so they fit any width and their text is never scaled.

import { createElement } from "./dom.js";
import { formatPercent } from "./format.js";

const MAX_DAY_LABEL_COUNT = 7;
const MAX_LABELED_COLUMN_COUNT = 10;

export const formatNumber = (number) => number.toLocaleString("en");

export const formatCalls = (count) => `${formatNumber(count)} call${count === 1 ? "" : "s"}`;

/** `day` is "2027-01-04", or begins so. It is a day of the insights' time zone, so it is not converted. */
export function formatDay(day, options = {}) {
  return new Date(`${day.slice(0, 10)}T12:00Z`).toLocaleDateString("en", { timeZone: "UTC", month: "short", day: "numeric", ...options });
}

/** A rate that is over 0 is never shown as "0%". A small sample has an asterisk. */
export function formatRate(rate, isSmallSample = false) {
  if (rate === null) return "–";
  return `${rate > 0 && rate < 0.005 ? "<1%" : formatPercent(rate)}${isSmallSample ? "*" : ""}`;
}

/** The CSP forbids a `style` attribute, but allows this. */
function drawBox(className, fraction, ...children) {
  const box = createElement("span", { class: className }, children);
  box.style.setProperty("--fraction", fraction);
  return box;
}

/** `counts` has a length for each class, in units of which the whole bar has `total`. */
function drawSegments(counts, total) {
  return Object.entries(counts).map(([name, count]) => count > 0 && drawBox(`segment ${name}-segment`, count / total));
}

function drawRateSegments(counts, maxRate) {
  const assessedCount = counts.calm_count + counts.recovered_count + counts.upset_count;
  return drawSegments({ upset: counts.upset_count, recovered: counts.recovered_count }, assessedCount * maxRate);
}

export function describeOutcomes(counts) {
  return `${formatCalls(counts.conversation_count)}: ${formatNumber(counts.upset_count)} ended upset, ${formatNumber(counts.recovered_count)} recovered`;
}

export function drawLegend(hasOther = false) {
  const entries = [["upset", "Ended upset"], ["recovered", "Recovered"], hasOther && ["other", "Other"]].filter(Boolean);
  return createElement("p", { class: "legend" }, entries.map(([name, label]) => createElement("span", {}, createElement("i", { class: `${name}-segment` }), label)));
}

/** A bar of `cause`'s calls by outcome, on a scale of `maxCount` calls. */
export function drawCauseBar(cause, maxCount) {
  const counts = { upset: cause.upset_count, recovered: cause.recovered_count, other: cause.conversation_count - cause.upset_count - cause.recovered_count };
  return createElement("span", { class: "bar", role: "img", "aria-label": describeOutcomes(cause), title: describeOutcomes(cause) }, drawSegments(counts, maxCount));
}

/** Returns the top of a scale for the upset rates of `rows`. */
export function getRateScale(rows) {
  return Math.min(Math.ceil(Math.max(0.01, ...rows.map((row) => row.upset_rate ?? 0)) * 10) / 10, 1);
}

export function drawRateBar(counts, maxRate) {
  return createElement("span", { class: `bar${counts.is_small_sample ? " small-sample" : ""}`, "aria-hidden": "true" }, drawRateSegments(counts, maxRate));
}

export function drawDailyCounts(counts, days) {
  const maxCount = Math.max(1, ...counts);
  const label = `Calls by day, from ${formatDay(days[0].day)}: ${counts.join(", ")}`;
  return createElement("span", { class: "daily-counts", role: "img", "aria-label": label, title: label }, counts.map((count) => drawBox("segment", count / maxCount)));
}

/** A column for each of `days`. Few columns have their values above them, and many have an axis. */
export function drawDayChart(days) {
  const maxRate = getRateScale(days);
  const hasValues = days.length <= MAX_LABELED_COLUMN_COUNT;
  const labelStep = hasValues ? 1 : Math.ceil(days.length / (MAX_DAY_LABEL_COUNT - 2));
  const drawColumn = (row, index) => {
    const label = `${formatDay(row.day, { weekday: "short" })}: ${formatRate(row.upset_rate, row.is_small_sample)} upset. ${describeOutcomes(row)}`;
    const dayLabel = hasValues ? [formatDay(row.day, { month: undefined, day: undefined, weekday: "short" }), createElement("br"), String(Number(row.day.slice(8)))] : formatDay(row.day);
    return createElement(
      "li",
      { class: row.is_small_sample ? "small-sample" : null, title: label, "aria-label": label },
      drawRateSegments(row, maxRate),
      hasValues && createElement("b", {}, formatRate(row.upset_rate, row.is_small_sample)),
      (index + Math.floor(labelStep / 2) + 1) % labelStep === 0 && createElement("span", { class: "day-label" }, dayLabel),
    );
  };
  const axis = !hasValues && createElement("div", { class: "rate-axis", "aria-hidden": "true" }, [1, 0.5, 0].map((step) => createElement("span", {}, formatPercent(maxRate * step))));
  return createElement("div", { class: "day-chart" }, axis, createElement("ul", {}, days.map(drawColumn)));
}
