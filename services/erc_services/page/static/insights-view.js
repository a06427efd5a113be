// One period's insights, as the dashboard and the report show them. history/insights/records.py has the fields.

import { createElement } from "./dom.js";
import { capitalize, formatPercent } from "./format.js";
import { describeOutcomes, drawCauseBar, drawDailyCounts, drawDayChart, drawLegend, drawRateBar, formatCalls, formatDay, formatNumber, formatRate, getRateScale } from "./insights-charts.js";

const SHOWN_CAUSE_COUNT = 8;
const SHOWN_TREND_COUNT = 3;
const SHOWN_REPLY_COUNT = 4;
const SHOWN_TAG_VALUE_COUNT = 8;
const SMALL_SAMPLE_COUNT = 30;

/** `links.getQuoteLink(quote)` and `links.getTagLink(tag)` return the attributes of an `a`. Without them, there are no links. */
export function drawInsights(insights, links = {}) {
  const { period, days } = insights;
  if (period.conversation_count === 0) {
    const text = insights.previous_period.conversation_count || insights.filters.length ? "No call matches these filters." : "There is no call in this period. Calls appear here as they are analysed.";
    return [drawPeriodHeader(insights), createElement("p", { class: "empty" }, text)];
  }
  const rateCards = [
    days.length > 1 && drawPanel("Upset rate by day", drawLegend(), drawDayChart(days)),
    insights.tags.map((breakdown) => drawTagPanel(breakdown, links)),
  ].flat().filter(Boolean);
  const causeCards = [drawTrendPanel(insights, links), drawCausePanel(insights, links), insights.replies.length > 0 && drawReplyPanel(insights.replies, links)];
  return [
    drawPeriodHeader(insights),
    drawFigures(insights),
    createElement("div", { class: "insights-columns" }, createElement("div", { class: "cause-column" }, causeCards), rateCards.length > 0 && createElement("div", { class: "rate-column" }, rateCards)),
    createElement(
      "p",
      { class: "footnote" },
      `* A small sample, like a pale bar: fewer than ${SMALL_SAMPLE_COUNT} calls. The upset rate counts calls that recovered or ended upset, and leaves out open and incomplete ones; the recovery rate is the share of those upset calls that recovered. `,
      `A change compares shares of all calls. Emotions and causes are a model’s estimates. Days are in ${insights.time_zone}.`,
    ),
  ];
}

/** `until` is exclusive, so a period that ends at midnight ends on the day before. */
function formatPeriod({ since, until }) {
  const lastDay = new Date(Date.parse(`${until.slice(0, 19)}Z`) - 1000).toISOString();
  const lastDayText = formatDay(lastDay, { year: "numeric" });
  if (since.slice(0, 10) >= lastDay.slice(0, 10)) return lastDayText;
  return `${formatDay(since, since.slice(0, 4) === lastDay.slice(0, 4) ? {} : { year: "numeric" })} – ${lastDayText}`;
}

function drawPeriodHeader({ period, previous_period: previous, filters }) {
  const comparison = previous.conversation_count ? `Compared with ${formatPeriod(previous)}` : period.conversation_count > 0 && "No earlier calls to compare with";
  return createElement("header", { class: "period-header" }, createElement("h2", {}, formatPeriod(period)), createElement("p", {}, createElement("bdi", {}, [...filters, comparison].filter(Boolean).join(" · "))));
}

function drawFigures({ period, previous_period: previous }) {
  const countUpset = (counts) => counts.recovered_count + counts.upset_count;
  const figures = [
    ["Calls", (counts) => formatNumber(counts.conversation_count)],
    ["Upset rate", (counts) => formatRate(counts.upset_rate, counts.is_small_sample)],
    ["Ended upset", (counts) => formatNumber(counts.upset_count)],
    ["Recovery rate", (counts) => formatRate(counts.recovered_share, countUpset(counts) < SMALL_SAMPLE_COUNT)],
  ];
  const drawFigure = ([label, format]) =>
    createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, createElement("b", {}, format(period)), previous.conversation_count > 0 && ` ${format(previous)} before`));
  return createElement("dl", { class: "figures" }, figures.map(drawFigure));
}

function drawPanel(title, note, ...children) {
  return createElement("section", { class: "panel" }, createElement("header", {}, createElement("h3", {}, createElement("bdi", {}, title)), note), children);
}

const drawNote = (text) => createElement("p", { class: "panel-note" }, text);

/** Returns a list of the first `shownCount` of `items`, and a button that shows the others. */
function drawExpandableList(className, items, shownCount) {
  const list = createElement("ol", { class: className }, items.slice(0, shownCount));
  const click = ({ currentTarget }) => {
    list.append(...items.slice(shownCount));
    items[shownCount].querySelector("summary, a")?.focus();
    currentTarget.remove();
  };
  return [list, items.length > shownCount && createElement("button", { class: "link show-more", click }, `Show ${items.length - shownCount} more`)];
}

function drawCallQuote(quote, { getQuoteLink }) {
  const source = createElement("small", {}, quote.role === "agent" && "Agent · ", createElement("bdi", {}, quote.conversation));
  return createElement(getQuoteLink ? "a" : "p", { class: "call-quote", ...getQuoteLink?.(quote) }, createElement("q", { dir: "auto" }, quote.text), " ", source);
}

/** `heading` expands the first quote into all of them. */
function drawGroup(group, heading, links) {
  const header = group.quotes.length > 1
    ? createElement("details", {}, createElement("summary", { class: "group-heading" }, heading), group.quotes.map((quote) => drawCallQuote(quote, links)))
    : createElement("div", { class: "group-heading" }, heading);
  return createElement("li", { class: "group" }, header, drawCallQuote(group.quotes[0], links));
}

const drawGroupLabel = (group) => createElement("span", { class: "group-label" }, createElement("bdi", {}, group.label));

function drawGroupCount(group) {
  return createElement("span", { class: "group-count" }, createElement("b", {}, formatNumber(group.conversation_count)), `${group.conversation_count === 1 ? " call" : " calls"}${group.is_small_sample ? "*" : ""}`);
}

/** Only a significant change is coloured. */
function drawChange({ trend, change, previous_count: previousCount }) {
  if (previousCount === null) return null;
  const percent = `${change < 0 ? "−" : "+"}${formatPercent(Math.abs(change))}`;
  const text = trend === "new" ? "New" : trend ? `${trend === "rising" ? "▲" : "▼"} ${percent}` : change === null ? "0 before" : Math.abs(change) < 0.005 ? "0%" : percent;
  return createElement("span", { class: "change", "data-trend": trend, title: `${trend ? capitalize(trend) : "Within normal variation"}: ${formatCalls(previousCount)} in the period before` }, text);
}

function drawCausePanel({ causes, cause_count: causeCount, previous_period: previous }, links) {
  if (causes.length === 0) return drawPanel("Top causes", null, drawNote("No cause of a negative emotion was found in these calls."));
  const drawCause = (cause) => {
    const upsetCount = cause.recovered_count + cause.upset_count;
    const recovery = upsetCount >= SMALL_SAMPLE_COUNT ? formatRate(cause.recovered_share) : `${cause.recovered_count} of ${upsetCount}`;
    const recoveryText = createElement("span", { class: "recovery" }, upsetCount > 0 && `${recovery} recovered`);
    return drawGroup(cause, [drawGroupLabel(cause), drawCauseBar(cause, causes[0].conversation_count), drawGroupCount(cause), drawChange(cause), recoveryText], links);
  };
  const className = previous.conversation_count ? "causes has-changes" : "causes";
  return drawPanel(`Top causes, in ${formatCalls(causeCount)} with a negative emotion`, drawLegend(true), drawExpandableList(className, causes.map(drawCause), SHOWN_CAUSE_COUNT));
}

function drawTrendPanel({ new_and_rising: causes, previous_period: previous, days }, links) {
  if (previous.conversation_count === 0) return null;
  if (causes.length === 0) return drawPanel("New or rising", drawNote("No cause grew by more than normal variation."));
  const drawCause = (cause) => {
    const previousText = createElement("span", { class: "recovery" }, `${formatNumber(cause.previous_count)} before`);
    return drawGroup(cause, [drawGroupLabel(cause), drawDailyCounts(cause.daily_counts, days), drawGroupCount(cause), drawChange(cause), previousText], links);
  };
  return drawPanel("New or rising", null, drawExpandableList("causes has-changes trends", causes.map(drawCause), SHOWN_TREND_COUNT));
}

function drawReplyPanel(replies, links) {
  const items = replies.map((reply) => drawGroup(reply, [drawGroupLabel(reply), drawGroupCount(reply)], links));
  return drawPanel("Replies that came before a recovery", drawNote("They need not have caused it."), drawExpandableList("replies", items, SHOWN_REPLY_COUNT));
}

function drawTagPanel({ name, value_count: valueCount, values }, { getTagLink }) {
  const maxRate = getRateScale(values);
  const drawValue = (row) => {
    const link = getTagLink?.(row.tag);
    return createElement(
      "li",
      { title: `${row.tag}. ${describeOutcomes(row)}` },
      createElement(link ? "a" : "span", { class: "tag-value", ...link }, createElement("bdi", {}, row.value)),
      drawRateBar(row, maxRate),
      createElement("b", {}, formatRate(row.upset_rate, row.is_small_sample)),
      createElement("span", { class: "muted" }, formatCalls(row.conversation_count)),
    );
  };
  const note = valueCount > SHOWN_TAG_VALUE_COUNT && drawNote(`Worst first, of ${formatNumber(valueCount)}`);
  return drawPanel(`Upset rate by ${name || "tag"}`, note, drawExpandableList("tag-rates", values.map(drawValue), SHOWN_TAG_VALUE_COUNT));
}
