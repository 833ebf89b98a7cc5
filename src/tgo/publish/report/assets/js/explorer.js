// Any metric, at any layer and checkpoint.

import { menu, namesOf, placeOf, slider } from "tgo/controls.js";
import { byId, html } from "tgo/dom.js";
import { mountAll } from "tgo/figure.js";
import { cellAt, heatmap } from "tgo/heatmap.js";
import { lines, reading } from "tgo/lines.js";
import { currentView } from "tgo/run.js";
import { get, set, watch } from "tgo/state.js";

const part = "metrics";

export function showExplorer() {
  const metricMenu = menu("metric", "Metric", (metric) => set({ metric, part }));
  const [layerSlider, timeSlider] = ["layer", "time"].map((key) =>
    slider(`metric-${key}`, key, part),
  );
  const [about, value] = [
    html("p", { id: "about", class: "quiet" }),
    html("p", { id: "value", "aria-live": "polite" }),
  ];
  const charts = html("div", { class: "columns", id: "metric-charts" });
  byId("explorer").append(
    html("div", { class: "controls" }, metricMenu.element, layerSlider.element, timeSlider.element),
    about,
    value,
    charts,
  );

  watch(["view", "metric", "layer", "time"], () => {
    const { metrics } = currentView();
    const names = Object.keys(metrics);
    byId(part).hidden = !names.length;
    if (!names.length) return;
    const name = names.find((each) => each === get("metric")) ?? names[0];
    const metric = metrics[name];
    const [layer, time] = [
      placeOf("layer", metric.layers, metric.main),
      placeOf("time", metric.times),
    ];
    metricMenu.show(
      names.map((each) => [each, metrics[each].label]),
      name,
    );
    layerSlider.show(metric.layers, layer);
    timeSlider.show(metric.times, time);
    about.textContent = meaning(metric);
    const where = [namesOf(metric.layers)[layer], when(metric, time)].filter(Boolean).join(", ");
    value.replaceChildren(
      html("b", {}, `${metric.label}, ${where}: `),
      reading(cellAt(metric, time, layer)),
    );
    mountAll(charts, metric.value ? [...cuts(metric, time, layer), ...details(metric)] : []);
  });
}

/**
 * A metric at every layer and checkpoint.
 * @param {Metric} metric
 * @param {number[][]} marks
 * @param {(time: number, layer: number) => void} [pick]
 */
export function overBoth(metric, marks, pick) {
  const title = `${metric.label} by layer and ${metric.times.label.toLowerCase()}`;
  return heatmap({
    title,
    columns: metric.times,
    rows: metric.layers,
    cell: (time, layer) => cellAt(metric, time, layer),
    marks,
    pick,
  });
}

/** @param {Metric} metric */
function meaning({ about, better, chance, reference }) {
  const direction = better
    ? `${better === "higher" ? "Higher" : "Lower"} is better.`
    : "It describes, and neither way is better.";
  const level =
    reference === "ceiling"
      ? "The ceiling is the most that this many images allow."
      : "Chance is what unrelated labels or layers would give.";
  return `${about} ${direction} ${chance ? level : "It has no chance level."}`;
}

/**
 * @param {Metric} metric
 * @param {number} time
 */
function when({ times }, time) {
  return times.values.length > 1 ? `${times.label.toLowerCase()} ${namesOf(times)[time]}` : "";
}

/**
 * The grid, and the row and column of the chosen cell, where they hold more than it.
 * @param {Metric} metric
 * @param {number} time
 * @param {number} layer
 */
function cuts(metric, time, layer) {
  const { label, layers, times, reference } = metric;
  const [layerNames, timeNames] = [namesOf(layers), namesOf(times)];
  /** @type {(name: string, axis: Axis, at: number, cells: ReturnType<typeof cellAt>[], loose: boolean) => Chart[]} */
  const chart = (name, axis, at, cells, loose) => {
    const [value, low, high, chance] = /** @type {const} */ ([
      "value",
      "low",
      "high",
      "chance",
    ]).map((key) => cells.map((cell) => cell[key] ?? null));
    const series = {
      name: name || label,
      x: axis.values,
      value,
      low,
      high,
      chance,
      reference,
      notes: cells.map((cell) => cell.note),
      loose,
    };
    const title = `${label} by ${axis.label.toLowerCase()}${name && `, ${name}`}`;
    return cells.length > 1 && value.some((each) => each != null)
      ? [{ title, axis, series: [series], at: axis.values[at] }]
      : [];
  };
  const overTime = chart(
    layerNames[layer],
    times,
    time,
    timeNames.map((_, row) => cellAt(metric, row, layer)),
    false,
  );
  const overLayers = chart(
    when(metric, time),
    layers,
    layer,
    layerNames.map((_, column) => cellAt(metric, time, column)),
    !metric.ordered,
  );
  const both = timeNames.length > 1 && layerNames.length > 1;
  return [
    ...(both
      ? [
          overBoth(metric, [[time, layer]], (row, column) =>
            set({ time: timeNames[row], layer: layerNames[column], part }),
          ),
        ]
      : []),
    ...overTime.map((own) =>
      lines(own, (x) => set({ time: timeNames[times.values.indexOf(x)], part })),
    ),
    ...overLayers.map((own) => lines(own, (x) => set({ layer: layerNames[x], part }))),
  ];
}

/** @param {Metric} metric */
function details({ label, layers, times, main, matrix, sampleSize, byClass }) {
  const end = times.values.length > 1 ? ", at the end" : "";
  const drawings = byClass?.series.length
    ? [lines({ ...byClass, title: byClass.title + end })]
    : [];
  if (matrix) {
    const title = `${label.replace(" with the layer before", "")} between all layers${end}`;
    drawings.push(
      heatmap({
        title,
        columns: layers,
        rows: layers,
        cell: (column, row) => ({ value: matrix[row][column] }),
      }),
    );
  }
  if (sampleSize) {
    const { x, value, settled } = sampleSize;
    const title = `${label} on fewer images of each class, ${layers.names?.[main]}: ${settled ? "settled" : "still moving"}`;
    const axis = { label: "Images", values: x, even: true };
    drawings.push(lines({ title, axis, series: [{ name: label, x, value }], fromZero: true }));
  }
  return drawings;
}
