// Highlighting of ranges of a text. A range is [start, end], in UTF-16 code units.

import { createElement } from "./dom.js";

const WORD_PATTERN = /[\p{L}\p{M}\p{N}]+/gu;

function stemWord(word) {
  const folded = word.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
  return folded.replace(/(?<=...)(ations?|ments?|ings?|ies|ied|es|ed|e|s|y)$/, "").replace(/(.)\1$/, "$1");
}

/** Returns the ranges of the words of `text` that resemble a word of `query`. This approximates the database's stemming. */
export function findWordRanges(text, query) {
  const stems = new Set((query.match(WORD_PATTERN) ?? []).map(stemWord));
  return [...text.matchAll(WORD_PATTERN)].filter(([word]) => stems.has(stemWord(word))).map((match) => [match.index, match.index + match[0].length]);
}

/** Returns the range of each of `excerpts` that is in `text`. A truncated excerpt ends in an ellipsis. */
export function findExcerptRanges(text, excerpts) {
  const toRange = (excerpt) => [text.indexOf(excerpt), text.indexOf(excerpt) + excerpt.length];
  return excerpts.map((excerpt) => toRange(excerpt.replace(/…$/, ""))).filter(([start]) => start >= 0);
}

/** Returns the nodes of `text`, with a `mark` around each of `ranges`, which may overlap. */
export function drawHighlightedText(text, ranges) {
  const nodes = [];
  let index = 0;
  for (const [start, end] of ranges.toSorted((a, b) => a[0] - b[0])) {
    if (end <= index) continue;
    nodes.push(text.slice(index, start), createElement("mark", {}, text.slice(Math.max(start, index), end)));
    index = end;
  }
  return [...nodes, text.slice(index)];
}
