// A plot of valence over time, above a lane of turns for each speaker. x is a percentage, so it scales with the width.

import { createElement, createSvgElement } from "./dom.js";
import { drawSentimentMarker } from "./icons.js";
import { capitalize, formatTime } from "./format.js";

const NEUTRAL_Y_PX = 54;
const VALENCE_SCALE_PX = 28;
const PLOT_HEIGHT_PX = 104;
const LANE_HEIGHT_PX = 16;
const MAX_SPEAKER_LANE_COUNT = 6;
const MAX_AXIS_LABEL_LENGTH = 9;
const [AXIS_WIDTH_PX, CHARACTER_WIDTH_PX, LABEL_MARGIN_PX, ALERT_LABEL_Y_PX] = [74, 7, 6, 11];

/** `width` is in pixels, and decides which labels fit. */
export function drawTimeline(turns, alerts, width, scrollToTurn) {
  if (!turns.length) return createElement("p", { class: "muted" }, "Nothing has been said yet.");
  const hasTimestamps = turns.some((turn) => turn.end > 0);
  const reserveLabel = createLabelLayout(width - AXIS_WIDTH_PX);
  const getStartTime = (turn) => (hasTimestamps ? turn.start : turn.turn - 0.9);
  const getEndTime = (turn) => (hasTimestamps ? turn.end : turn.turn - 0.1);
  const getAlertTime = (alert) => (hasTimestamps ? alert.time : alert.turn - 0.1);
  const startTime = turns.reduce((minimum, turn) => Math.min(minimum, getStartTime(turn)), Infinity);
  const endTime = Math.max(turns.reduce((maximum, turn) => Math.max(maximum, getEndTime(turn)), startTime + 1), ...alerts.map(getAlertTime));
  const toPercent = (time) => (100 * (time - startTime)) / (endTime - startTime);

  const speakers = [...new Map(turns.map((turn) => [turn.speaker, turn.speaker_label]))].slice(0, MAX_SPEAKER_LANE_COUNT);
  const height = PLOT_HEIGHT_PX + LANE_HEIGHT_PX * (speakers.length + 1);
  const getLaneTop = (index) => PLOT_HEIGHT_PX + LANE_HEIGHT_PX * index;
  const points = turns
    .filter((turn) => turn.result)
    .map((turn) => ({ turn, x: toPercent((getStartTime(turn) + getEndTime(turn)) / 2), y: NEUTRAL_Y_PX - VALENCE_SCALE_PX * turn.result.valence }))
    .sort((a, b) => a.x - b.x);

  const gridlines = [["positive", NEUTRAL_Y_PX - VALENCE_SCALE_PX], ["neutral", NEUTRAL_Y_PX], ["negative", NEUTRAL_Y_PX + VALENCE_SCALE_PX]];
  const axisLabels = [...gridlines, ...speakers.map(([, label], index) => [shortenLabel(label), getLaneTop(index) + 4])];
  const emotionSequence = points.map(({ turn }) => turn.result.emotion).filter((emotion, index, all) => emotion !== all[index - 1]);
  return createElement(
    "div",
    { class: "timeline", role: "img", "aria-label": `Emotions in order: ${emotionSequence.join(", ") || "none"}` },
    createSvgElement("svg", { class: "axis", height }, axisLabels.map(([name, y]) => createSvgElement("text", { y: y + 4 }, capitalize(name)))),
    createSvgElement(
      "svg",
      { class: "plot", height },
      gridlines.map(([, y]) => createSvgElement("line", { class: "gridline", x2: "100%", y1: y, y2: y })),
      alerts.filter((alert) => getAlertTime(alert) >= startTime).map((alert) => drawAlertMarker(toPercent(getAlertTime(alert)), reserveLabel)),
      [...Map.groupBy(points, ({ turn }) => turn.speaker).values()].map(drawValenceLine),
      speakers.map(([speaker], index) =>
        turns
          .filter((turn) => turn.speaker === speaker)
          .map((turn) => drawTurnBar(turn, toPercent(getStartTime(turn)), toPercent(getEndTime(turn)), getLaneTop(index), scrollToTurn)),
      ),
      drawPoints(points, reserveLabel, scrollToTurn),
      createSvgElement("text", { y: height - 3 }, hasTimestamps ? formatTime(startTime) : `turn ${turns[0].turn}`),
      createSvgElement("text", { y: height - 3, x: "100%", "text-anchor": "end" }, hasTimestamps ? formatTime(endTime) : `turn ${turns.at(-1).turn}`),
    ),
  );
}

/** The role in parentheses is dropped first. */
function shortenLabel(label) {
  const characters = [...label.replace(/ \(\w+\)$/, "")];
  return characters.length > MAX_AXIS_LABEL_LENGTH ? `${characters.slice(0, MAX_AXIS_LABEL_LENGTH - 1).join("")}…` : characters.join("");
}

/** Returns a function that reserves a label's box, and returns its `text-anchor`, or null if the box overlaps another. */
function createLabelLayout(plotWidth) {
  const boxes = [];
  return (text, x, y) => {
    const [position, width] = [(x * plotWidth) / 100, text.length * CHARACTER_WIDTH_PX];
    const anchor = position < width / 2 ? "start" : position > plotWidth - width / 2 ? "end" : "middle";
    const left = position - { start: 0, middle: width / 2, end: width }[anchor];
    const overlaps = (box) => left < box.right + LABEL_MARGIN_PX && box.left < left + width + LABEL_MARGIN_PX && Math.abs(y - box.y) < LANE_HEIGHT_PX;
    if (boxes.some(overlaps)) return null;
    boxes.push({ left, right: left + width, y });
    return anchor;
  };
}

function drawAlertMarker(x, reserveLabel) {
  const anchor = reserveLabel("alert", x, ALERT_LABEL_Y_PX);
  return createSvgElement(
    "svg",
    { class: "alert-marker", x: `${x}%` },
    createSvgElement("line", { y1: ALERT_LABEL_Y_PX + 3, y2: PLOT_HEIGHT_PX - 6 }),
    anchor && createSvgElement("text", { y: ALERT_LABEL_Y_PX, "text-anchor": anchor }, "alert"),
  );
}

function drawValenceLine(points, speakerIndex) {
  return points.slice(1).map(({ x, y }, index) => {
    const previous = points[index];
    return createSvgElement("line", { class: `valence-line speaker-${speakerIndex % 3}`, x1: `${previous.x}%`, y1: previous.y, x2: `${x}%`, y2: y });
  });
}

function drawTurnBar(turn, startX, endX, y, scrollToTurn) {
  const width = `${Math.max(endX - startX, 0.4)}%`;
  return createSvgElement("rect", { class: "turn-bar", "data-role": turn.role, x: `${startX}%`, width, y, height: 8, rx: 2, click: () => scrollToTurn(turn.turn) });
}

/** An emotion is labelled at the first of its consecutive points where the label fits. */
function drawPoints(points, reserveLabel, scrollToTurn) {
  let labelledEmotion = null;
  return points.map(({ turn, x, y }) => {
    const { emotion, sentiment } = turn.result;
    const labelOffset = y > NEUTRAL_Y_PX + 12 ? 17 : -9;
    const anchor = emotion !== labelledEmotion && reserveLabel(emotion, x, y + labelOffset);
    if (anchor) labelledEmotion = emotion;
    return createSvgElement(
      "svg",
      { class: "point", x: `${x}%`, y, click: () => scrollToTurn(turn.turn) },
      createSvgElement("title", {}, `Turn ${turn.turn}, ${turn.speaker_label}: ${emotion}`),
      drawSentimentMarker(sentiment),
      anchor && createSvgElement("text", { y: labelOffset, "text-anchor": anchor }, emotion),
    );
  });
}
