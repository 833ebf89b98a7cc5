// What the probe takes each class for.

import { bytes, html } from "tgo/dom.js";
import { boxed } from "tgo/tables.js";

const MOST_IN_MATRIX = 16;
const Z = 1.96;

/** @typedef {{label: number, predicted: number, count: number, share: number}} Pair */

/** @param {string} packed */
export function codes(packed) {
  return new Int16Array(bytes(packed).buffer);
}

/**
 * Every pair of given and predicted class that occurs, by its share of the given class.
 * @param {Int16Array} labels
 * @param {Int16Array} predicted
 * @returns {Pair[]}
 */
export function pairsOf(labels, predicted) {
  /** @type {Map<number, Pair>} */
  const pairs = new Map();
  /** @type {number[]} */
  const totals = [];
  predicted.forEach((guess, row) => {
    if (guess < 0) return;
    const label = labels[row];
    const pair = pairs.get(label * 2 ** 15 + guess) ?? {
      label,
      predicted: guess,
      count: 0,
      share: 0,
    };
    pair.count += 1;
    pairs.set(label * 2 ** 15 + guess, pair);
    totals[label] = (totals[label] ?? 0) + 1;
  });
  for (const pair of pairs.values()) pair.share = pair.count / totals[pair.label];
  return [...pairs.values()].sort(
    (a, b) => b.share - a.share || b.count - a.count || a.label - b.label,
  );
}

/**
 * The share of a class that is taken for another, in each of several frames, with Wilson's interval.
 * @param {Int16Array} labels
 * @param {Int16Array[]} frames
 * @param {number} label
 * @param {number} predicted
 */
export function shares(labels, frames, label, predicted) {
  const rows = [...labels.keys()].filter((row) => labels[row] === label);
  const found = frames.map((frame) => {
    const size = rows.filter((row) => frame[row] >= 0).length;
    if (!size) return [null, null, null];
    const share = rows.filter((row) => frame[row] === predicted).length / size;
    const [centre, margin] = [
      share + Z ** 2 / (2 * size),
      Z * Math.sqrt((share * (1 - share)) / size + (Z / (2 * size)) ** 2),
    ];
    return [
      share,
      ...[-margin, margin].map((side) => Math.max(0, (centre + side) / (1 + Z ** 2 / size))),
    ];
  });
  const [value, low, high] = [0, 1, 2].map((field) => found.map((each) => each[field]));
  return { value, low, high };
}

/**
 * Of many classes, the chosen ones, those that they are mixed up with, and the most confused.
 * @param {string[]} names
 * @param {Pair[]} pairs
 * @param {number[]} chosen The given and the predicted class.
 * @param {(label: number, predicted: number) => void} choose
 */
export function matrix(names, pairs, chosen, choose) {
  const wrong = pairs.filter((pair) => pair.label !== pair.predicted);
  const near = wrong
    .filter((pair) => pair.label === chosen[0] || pair.predicted === chosen[0])
    .slice(0, MOST_IN_MATRIX / 2);
  const ranked = new Set([
    ...chosen,
    ...[...near, ...wrong].flatMap((pair) => [pair.label, pair.predicted]),
  ]);
  const shown =
    names.length <= MOST_IN_MATRIX ? [...names.keys()] : [...ranked].slice(0, MOST_IN_MATRIX);
  const byPlace = new Map(pairs.map((pair) => [`${pair.label},${pair.predicted}`, pair]));

  /** @type {(label: number, predicted: number) => HTMLElement} */
  const cell = (label, predicted) => {
    const pair = byPlace.get(`${label},${predicted}`);
    if (!pair) return html("td");
    const words = `${pair.count} of ${names[label]} taken for ${names[predicted]}`;
    const pressed = label === chosen[0] && predicted === chosen[1];
    const button = {
      type: "button",
      title: words,
      "aria-label": words,
      "aria-pressed": pressed,
      "data-key": words,
    };
    const style = `background: rgba(var(--${label === predicted ? "right" : "wrong"}), ${0.06 + 0.5 * Math.sqrt(pair.share)})`;
    return html(
      "td",
      { style },
      html("button", { ...button, click: () => choose(label, predicted) }, String(pair.count)),
    );
  };
  const part =
    shown.length < names.length ? `, for ${shown.length} of the ${names.length} classes` : "";
  const head = html(
    "tr",
    {},
    html("th", {}, "Label \\ predicted"),
    shown.map((code, place) => html("th", { title: names[code] }, `(${place + 1})`)),
  );
  const body = shown.map((label, place) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, `(${place + 1}) ${names[label]}`),
      shown.map((predicted) => cell(label, predicted)),
    ),
  );
  const caption = html("caption", {}, `Images by given and predicted class${part}`);
  return boxed(
    html("table", { class: "matrix" }, caption, html("thead", {}, head), html("tbody", {}, body)),
  );
}
