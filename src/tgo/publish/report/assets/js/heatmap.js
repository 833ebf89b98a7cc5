// A grid of colours, such as a metric at every layer and checkpoint.

import { footer, roomFor, short, text } from "tgo/axes.js";
import { heat } from "tgo/colours.js";
import { namesOf } from "tgo/controls.js";
import { figure, svg } from "tgo/dom.js";
import { reading } from "tgo/lines.js";

const BAR_STEPS = 24;

/**
 * One cell of a metric.
 * @param {Metric} metric
 * @param {number} time
 * @param {number} layer
 */
export function cellAt(metric, time, layer) {
  const [value, low, high, chance] = [metric.value, metric.low, metric.high, metric.chance].map(
    (grid) => grid?.[time][layer],
  );
  return {
    value,
    low,
    high,
    chance,
    reference: metric.reference,
    note: metric.notes[metric.note[time][layer]],
  };
}

/**
 * @param {object} grid
 * @param {string} grid.title
 * @param {Axis} grid.columns
 * @param {Axis} grid.rows
 * @param {(column: number, row: number) => Parameters<typeof reading>[0]} grid.cell
 * @param {number[][]} [grid.marks] The first is read out until another cell is pointed at.
 * @param {(column: number, row: number) => void} [grid.pick]
 * @returns {Drawing}
 */
export function heatmap({ title, columns, rows, cell, marks = [], pick }) {
  const [across, up] = [namesOf(columns), namesOf(rows)];
  const cells = up.flatMap((_, row) =>
    across.map((_, column) => ({ column, row, ...cell(column, row) })),
  );
  const values = cells.flatMap(({ value }) => value ?? []);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  /** @param {number} column */
  const place = (column) =>
    columns.names ? across[column] : `${columns.label.toLowerCase()} ${across[column]}`;

  /** @param {number} width */
  function draw(width) {
    const [left, right] = [roomFor(up.map(short)), width - 22 - roomFor([least, most].map(figure))];
    const bottom = 6 + Math.min(Math.max(18 * up.length, 194), 320);
    const [wide, tall] = [(right - left) / across.length, (bottom - 6) / up.length];
    /** @type {(column: number, row: number) => Record<string, number>} */
    const box = (column, row) => ({
      x: left + column * wide,
      y: bottom - (row + 1) * tall,
      width: wide,
      height: tall,
    });
    /** @type {(value: number) => string} */
    const colour = (value) => heat((value - least) / (most - least || 1));
    const tiles = cells.flatMap(({ column, row, value }) =>
      value == null ? [] : svg("rect", { ...box(column, row), fill: colour(value) }),
    );
    const bar = Array.from({ length: BAR_STEPS }, (_, step) => {
      const height = (bottom - 6) / BAR_STEPS;
      return svg("rect", {
        x: right + 8,
        y: bottom - (step + 1) * height,
        width: 9,
        height,
        fill: heat(step / (BAR_STEPS - 1)),
      });
    });
    const every = Math.ceil(13 / tall);
    const names = up.flatMap((name, row) =>
      (up.length - 1 - row) % every
        ? []
        : text(left - 6, bottom - (row + 0.5) * tall + 4, short(name), { "text-anchor": "end" }),
    );
    const labels = across.map((name, column) => ({
      x: left + (column + 0.5) * wide,
      name: short(name),
    }));
    const below = footer(labels, bottom, columns.label, (left + right) / 2, Boolean(columns.names));
    const parts = [
      svg("g", { "shape-rendering": "crispEdges" }, tiles, bar),
      ...marks.map(([column, row]) =>
        svg("rect", { ...box(column, row), fill: "none", stroke: "#18a0e8", "stroke-width": 2.5 }),
      ),
      ...[
        [least, bottom],
        [most, 15],
      ].map(([value, y]) => text(right + 21, y, figure(value), { "text-anchor": "start" })),
      ...names,
      ...below.parts,
    ];
    const spots = cells.map((own) => ({
      x: left + (own.column + 0.5) * wide,
      y: bottom - (own.row + 0.5) * tall,
      read: () => [`${up[own.row]}, ${place(own.column)}: ${reading(own)}`],
      pick: pick && (() => pick(own.column, own.row)),
      first: own.column === marks[0]?.[0] && own.row === marks[0][1],
    }));
    return { parts, height: below.height, spots };
  }

  const table = () => [
    [
      rows.label.toLowerCase(),
      columns.label.toLowerCase(),
      "value",
      "low",
      "high",
      "chance",
      "note",
    ],
    ...cells.map((own) => [
      up[own.row],
      columns.names?.[own.column] ?? columns.values[own.column],
      own.value,
      own.low,
      own.high,
      own.chance,
      own.note,
    ]),
  ];
  return { title, draw, table, stride: across.length };
}
