// Overlays the groups of a comparison.

import { distinct } from "tgo/colours.js";
import { menu, placeOf, slider } from "tgo/controls.js";
import { byId, html, pageData } from "tgo/dom.js";
import { mountAll } from "tgo/figure.js";
import { lines } from "tgo/lines.js";
import { get, getAll, set, toggle, watch } from "tgo/state.js";
import { boxAll } from "tgo/tables.js";

/** @type {ComparisonData} */
const { metrics, groups } = pageData();
const metricMenu = menu("metric", "Metric", (metric) => set({ metric }));
const layerSlider = slider("depth", "layer", "explorer");
const [about, charts] = [
  html("p", { class: "quiet" }),
  html("div", { class: "columns", id: "charts" }),
];

boxAll();
byId("explorer").prepend(
  html("div", { class: "controls" }, metricMenu.element, layerSlider.element),
  about,
  charts,
);

watch(["metric", "layer", "hide"], () => {
  const name =
    Object.keys(metrics).find((each) => each === get("metric")) ?? Object.keys(metrics)[0];
  const { label, scaleFree } = metrics[name];
  const all = groups.map(({ title, metrics: own }, index) => ({
    title,
    colour: distinct(index),
    ...own[name],
  }));
  const shown = all.filter(({ title }) => !getAll("hide").includes(title));
  const defined = measuredLayers(all[0]);
  const layers = {
    label: "Layer",
    values: defined,
    names: defined.map((layer) => all[0].layers[layer]),
  };
  const place = placeOf("layer", layers);
  const timed = all.filter(({ times }) => times.values.length > 1);
  metricMenu.show(
    Object.entries(metrics).map(([key, own]) => [key, own.label]),
    name,
  );
  layerSlider.show(layers, place);
  layerSlider.element.hidden ||= !timed.length;
  about.textContent =
    metrics[name].about +
    (scaleFree
      ? ""
      : " It grows with the features' scale, so compare its shape between models, and not its size.");

  const overTime = shown.flatMap((group) => {
    const layer = likeLayer(group, all[0], defined[place]);
    return layer === undefined
      ? []
      : seriesOf(group, `${group.title}, ${group.layers[layer]}`, group.times.values, (grid) =>
          grid.map((row) => row[layer]),
        );
  });
  const overDepth = shown.map((group) => ({
    ...seriesOf(group, group.title, group.depths, (grid) => grid[grid.length - 1]),
    places: group.layers,
  }));
  const times = { ...all[0].times, values: union(all.map((group) => group.times.values)) };
  const depths = {
    label: "Relative depth",
    values: union(all.map((group) => group.depths)),
    even: true,
  };
  const drawn = [
    ...(timed.length
      ? [
          lines({
            title: `${label} over training, ${layers.names[place]} and the layers like it`,
            axis: times,
            series: overTime,
          }),
        ]
      : []),
    lines({
      title: `${label} by depth${timed.length ? ", at the end" : ""}`,
      axis: depths,
      series: overDepth,
    }),
  ];
  const legend = all.map((group) => ({
    name: group.title,
    colour: group.colour,
    shown: shown.includes(group),
    toggle: () => toggle("hide", group.title),
  }));
  mountAll(
    charts,
    drawn.map((drawing) => ({ ...drawing, legend })),
  );
});

/** @param {Compared} group */
function measuredLayers({ layers, value }) {
  return [...layers.keys()].filter((layer) => value.some((row) => row[layer] != null));
}

/**
 * The nearest in depth among the layers of the same kind: never an embedding for a block.
 * @param {Compared} group
 * @param {Compared} first
 * @param {number} layer Of the first group.
 */
function likeLayer(group, first, layer) {
  /** @param {string | null} role */
  const kind = (role) => (role === "block" || role === "stage" ? null : role);
  /** @param {number} own */
  const away = (own) => Math.abs(group.depths[own] - first.depths[layer]);
  const alike = measuredLayers(group).filter(
    (own) => kind(group.roles[own]) === kind(first.roles[layer]),
  );
  return alike.sort((a, b) => away(a) - away(b)).at(0);
}

/**
 * @param {Compared & {colour: string}} group
 * @param {string} name
 * @param {number[]} x
 * @param {(grid: Grid) => Values} cut
 * @returns {Series}
 */
function seriesOf({ value, low, high, colour }, name, x, cut) {
  return { name, x, colour, value: cut(value), low: low && cut(low), high: high && cut(high) };
}

/** @param {number[][]} lists */
function union(lists) {
  return [...new Set(lists.flat())].sort((a, b) => a - b);
}
