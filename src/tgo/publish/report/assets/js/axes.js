// Scales, ticks and the frame around a chart.

import { figure, svg } from "tgo/dom.js";

const LONGEST_TICK = 16;
const LETTER = 6.4; // pixels

/** @param {string} name The whole of it is in the read-out. */
export function short(name) {
  return name.length > LONGEST_TICK ? `${name.slice(0, 7)}…${name.slice(-8)}` : name;
}

/** @param {string[]} texts */
export function roomFor(texts) {
  return LETTER * Math.max(1, ...texts.map((text) => text.length)) + 12;
}

/**
 * @param {number} x
 * @param {number} y
 * @param {string} content
 * @param {Record<string, unknown>} more
 */
export function text(x, y, content, more = {}) {
  return svg("text", { x, y, fill: "currentColor", "text-anchor": "middle", ...more }, content);
}

/**
 * The range of some values, with a margin.
 * @param {(number | null | undefined)[]} values
 */
export function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values)
    if (value != null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  if (low > high) return [0, 1];
  const margin = (high - low) * 0.06 || Math.abs(high) * 0.1 || 1;
  return [low - margin, high + margin];
}

/**
 * Round numbers within a range.
 * @param {number[]} range
 * @param {number} count
 */
export function ticks([low, high], count) {
  const rough = (high - low) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((factor) => factor * unit >= rough) ?? 10);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, index) => Number(((first + index) * step).toPrecision(10)));
}

/**
 * Logarithmic where the checkpoints are, or the early ones would pile up.
 * @param {Axis} axis
 * @returns {((value: number) => number) | null}
 */
function logarithm({ values, names, even }) {
  const gaps = values.slice(1).map((value, index) => value - values[index]);
  const bends = !names && !even && gaps.length > 3 && Math.max(...gaps) > 30 * gaps[0];
  return bends ? (value) => Math.log1p((value - values[0]) / gaps[0]) : null;
}

/**
 * Labels under a chart, without those that would overlap. Returns them with the room they take.
 * @param {{x: number, name: string}[]} labels
 * @param {number} top
 * @param {string} title
 * @param {number} middle
 * @param {boolean} slanted
 */
export function footer(labels, top, title, middle, slanted) {
  const room = roomFor(labels.map(({ name }) => name));
  const parts = [];
  let taken = Infinity;
  for (const { x, name } of [...labels].reverse()) {
    if (taken - x < (slanted ? 17 : room)) continue;
    taken = x;
    const turn = { "text-anchor": "end", transform: `rotate(-45 ${x} ${top + 12})` };
    parts.push(text(x, top + (slanted ? 12 : 16), name, slanted ? turn : {}));
  }
  const height = top + (slanted ? 0.72 * room + 22 : 38);
  return { parts: [...parts, text(middle, height - 4, title)], height };
}

/**
 * Both axes and the grid. Returns them with the functions that place values.
 * @param {number} width
 * @param {Axis} axis
 * @param {number[]} range Of the vertical axis.
 * @param {number} bottom
 */
export function frame(width, axis, range, bottom = 200) {
  const levels = ticks(range, 5);
  const slant = axis.names ? 0.55 * roomFor([short(axis.names[0])]) : 0;
  const [left, right] = [Math.max(roomFor(levels.map(figure)), slant), width - 14];
  const bend = logarithm(axis);
  const bent = bend ?? ((/** @type {number} */ value) => value);
  const ends = [axis.values[0], axis.values[axis.values.length - 1]].map(bent);
  const [from, to] = axis.names
    ? [ends[0] - 0.5, ends[1] + 0.5]
    : extent(ends).map((end, side) => (end + ends[side]) / 2);
  /** @param {number} value */
  const x = (value) => left + ((bent(value) - from) / (to - from)) * (right - left);
  /** @param {number} value */
  const y = (value) => bottom - ((value - range[0]) / (range[1] - range[0])) * (bottom - 8);

  const whole = axis.values.every(Number.isInteger);
  const round = ticks([from, to], width / 70).filter((value) => !whole || Number.isInteger(value));
  const labels = (axis.names || bend ? axis.values : round).map((value, index) => ({
    x: x(value),
    name: axis.names
      ? short(axis.names[index])
      : figure(bend ? Number(value.toPrecision(2)) : value),
  }));
  const below = footer(
    labels,
    bottom,
    axis.label + (bend ? " (logarithmic)" : ""),
    (left + right) / 2,
    Boolean(axis.names),
  );
  const grid = levels.flatMap((level) => [
    svg("line", {
      x1: left,
      x2: right,
      y1: y(level),
      y2: y(level),
      stroke: "currentColor",
      opacity: 0.13,
    }),
    text(left - 6, y(level) + 4, figure(level), { "text-anchor": "end" }),
  ]);
  return { x, y, left, right, bottom, parts: [...grid, ...below.parts], height: below.height };
}
