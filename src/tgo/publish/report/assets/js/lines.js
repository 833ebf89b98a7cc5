// Lines over their bands.

import { extent, frame } from "tgo/axes.js";
import { deep, distinct, GREY } from "tgo/colours.js";
import { figure, svg } from "tgo/dom.js";

const MOST_DOTS = 40;
const MOST_IN_LEGEND = 14;

/**
 * A value in words, with its interval, its chance level and its note.
 * @param {{value?: number | null, low?: number | null, high?: number | null, chance?: number | null, reference?: string, note?: string}} cell
 */
export function reading({ value, low, high, chance, reference, note }) {
  if (value == null) return `undefined: ${note || "it was not measured here"}`;
  const interval = low == null ? "" : ` (${figure(low)} to ${figure(high)})`;
  const level = chance == null ? "" : `; ${reference ?? "chance"} ${figure(chance)}`;
  return `${figure(value)}${interval}${level}${note ? `. Note: ${note}` : ""}`;
}

/**
 * @param {Chart} chart
 * @param {(x: number) => void} [pick]
 * @returns {Drawing}
 */
export function lines(chart, pick) {
  const { title, axis, marks = [], span, level } = chart;
  const series = chart.series.map((own, index) => ({
    colour: own.depth == null ? distinct(index) : deep(own.depth),
    ...own,
  }));
  const cells = series.flatMap((own) => own.x.map((x, index) => cellOf(own, axis, x, index)));
  const named = series.length > MOST_IN_LEGEND ? [series[0], series[series.length - 1]] : series;
  const referred = series.find((own) => own.chance?.some((value) => value != null));
  const legend = [
    ...(series.length > 1 ? named : []),
    ...(referred ? [{ name: `${referred.reference} (dotted)`, colour: GREY }] : []),
  ];
  const range = extent([
    ...cells.flatMap((cell) => [cell.value, cell.low, cell.high, cell.chance]),
    level,
    chart.fromZero ? 0 : null,
  ]);

  /** @param {number} width */
  function draw(width) {
    const { x, y, left, right, bottom, parts, height } = frame(width, axis, range);
    if (span)
      parts.unshift(
        svg("rect", {
          x: x(span[0]),
          width: x(span[1]) - x(span[0]),
          y: 8,
          height: bottom - 8,
          fill: GREY,
          opacity: 0.15,
        }),
      );
    if (level != null)
      parts.push(
        svg("line", {
          x1: left,
          x2: right,
          y1: y(level),
          y2: y(level),
          stroke: "currentColor",
          "stroke-dasharray": "6 4",
        }),
      );
    for (const own of series)
      parts.push(...strokes(own, series.length > 1 ? own.colour : GREY, x, y));
    for (const [at, value] of marks)
      parts.push(
        svg("circle", {
          cx: x(at),
          cy: y(value),
          r: 7,
          fill: "none",
          stroke: distinct(1),
          "stroke-width": 2,
        }),
      );
    const spots = cells.map((cell) => ({
      x: x(cell.x),
      y: cell.value == null ? bottom : y(cell.value),
      read: () => [`${cell.series}, ${cell.place}: ${reading(cell)}`],
      pick: pick && (() => pick(cell.x)),
      first: cell.x === chart.at,
    }));
    return { parts, height, spots };
  }

  const table = () => [
    [
      "series",
      axis.label.toLowerCase(),
      "value",
      "low",
      "high",
      referred?.reference ?? "chance",
      "note",
    ],
    ...cells.map((cell) => [
      cell.series,
      axis.names ? cell.place : cell.x,
      cell.value,
      cell.low,
      cell.high,
      cell.chance,
      cell.note,
    ]),
  ];
  return { title, legend, draw, table, stride: series[0]?.x.length };
}

/**
 * @param {Series} own
 * @param {Axis} axis
 * @param {number} x
 * @param {number} index
 */
function cellOf(own, axis, x, index) {
  const place =
    own.places?.[index] ?? axis.names?.[x] ?? `${axis.label.toLowerCase()} ${figure(x)}`;
  const [value, low, high, chance] = [own.value, own.low, own.high, own.chance].map(
    (values) => values?.[index],
  );
  return {
    series: own.name,
    x,
    place,
    value,
    low,
    high,
    chance,
    reference: own.reference,
    note: own.notes?.[index],
  };
}

/**
 * @param {Series & {colour: string}} own
 * @param {string} chanceColour
 * @param {(value: number) => number} x
 * @param {(value: number) => number} y
 */
function strokes(own, chanceColour, x, y) {
  /** @param {Values | null | undefined} values */
  const points = (values) =>
    (values ?? []).flatMap((value, index) => (value == null ? [] : [[x(own.x[index]), y(value)]]));
  const [middle, low, high, chance] = [own.value, own.low, own.high, own.chance].map(points);
  const { colour } = own;
  const parts = [];
  if (own.loose || middle.length === 1) {
    parts.push(
      svg("path", {
        d: low.map((point, index) => `M${point}L${high[index]}`).join(""),
        stroke: colour,
        opacity: 0.6,
      }),
    );
  } else {
    parts.push(
      svg("polygon", {
        class: "band",
        points: [...low, ...high.reverse()].join(" "),
        fill: colour,
        opacity: 0.18,
      }),
    );
    parts.push(
      svg("polyline", {
        class: "line",
        points: middle.join(" "),
        fill: "none",
        stroke: colour,
        "stroke-width": 2,
      }),
    );
  }
  const level =
    chance.length === 1 ? [-20, 20].map((side) => [chance[0][0] + side, chance[0][1]]) : chance;
  parts.push(
    svg("polyline", {
      points: level.join(" "),
      fill: "none",
      stroke: chanceColour,
      "stroke-width": 1.5,
      "stroke-dasharray": "2 3",
    }),
  );
  if (own.loose || middle.length <= MOST_DOTS)
    parts.push(...middle.map(([cx, cy]) => svg("circle", { cx, cy, r: 2.6, fill: colour })));
  return parts;
}
