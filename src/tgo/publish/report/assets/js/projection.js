// The images in the plane of a layer's first two principal components.

import { distinct, GREY } from "tgo/colours.js";
import { menu, namesOf, placeOf, slider } from "tgo/controls.js";
import { byId, bytes, html, svg } from "tgo/dom.js";
import { mount } from "tgo/figure.js";
import { described } from "tgo/pictures.js";
import { currentView } from "tgo/run.js";
import { getAll, set, toggle, watch } from "tgo/state.js";

const MOST_IN_LEGEND = 20;

export function showProjection() {
  const [layerSlider, timeSlider] = ["layer", "time"].map((key) =>
    slider(`projection-${key}`, `plane-${key}`, "projection"),
  );
  const isolate = menu("isolate", "Isolate", (name) =>
    name ? toggle("only", name.slice(1)) : set({ only: null }),
  );
  const plot = html("div");
  const about =
    "Each plane is turned to match the next, and scaled to fit. Far outliers lie on its edge.";
  const controls = html(
    "div",
    { class: "controls" },
    layerSlider.element,
    timeSlider.element,
    isolate.element,
  );
  byId("projection").append(
    html("div", { class: "card" }, controls, plot, html("p", { class: "quiet" }, about)),
  );

  watch(["view", "plane-layer", "plane-time", "only"], () => {
    const view = currentView();
    byId("projection").hidden = !view.projection;
    if (!view.projection) return;
    const [layer, time] = [
      placeOf("plane-layer", view.layers, view.main),
      placeOf("plane-time", view.times),
    ];
    const only = getAll("only").filter((name) => view.classes.includes(name));
    layerSlider.show(view.layers, layer);
    timeSlider.show(view.times, time);
    isolate.element.hidden = !view.classes.length;
    const options = view.classes.map((name) => [
      `:${name}`,
      only.includes(name) ? `✓ ${name}` : name,
    ]);
    isolate.show([["", "all classes"], ...options], only.length ? `:${only[only.length - 1]}` : "");
    mount(plot, scatter(view, view.projection, layer, time, only));
  });
}

/**
 * @param {View} view
 * @param {NonNullable<View["projection"]>} projection
 * @param {number} layer
 * @param {number} time
 * @param {string[]} only
 * @returns {Drawing}
 */
function scatter(view, { images, frames }, layer, time, only) {
  const frame = bytes(frames[layer][time] ?? "");
  const many = view.classes.length > MOST_IN_LEGEND;
  const colours = new Map(
    (many && only.length ? only : view.classes).map((name, index) => [name, distinct(index)]),
  );
  const points = images
    .map((row, place) => ({
      photo: view.images[row],
      x: frame[2 * place],
      y: frame[2 * place + 1],
    }))
    .filter(({ photo }) => frame.length && (!only.length || only.includes(photo.label ?? "\0")))
    .sort((a, b) => a.x - b.x);
  const when =
    view.times.values.length > 1
      ? `, ${view.times.label.toLowerCase()} ${namesOf(view.times)[time]}`
      : "";
  const share = view.metrics.pca_projection.value?.[time][layer];
  const held =
    share == null
      ? "every image has the same features"
      : `${Math.round(100 * share)}% of the variance`;

  /** @param {number} width */
  function draw(width) {
    const side = Math.min(width, 620);
    const spots = points.map(({ photo, x, y }) => ({
      x: (width - side) / 2 + 4 + (x / 255) * (side - 8),
      y: 4 + (1 - y / 255) * (side - 8),
      read: () => described(photo),
    }));
    // One path of round dots for each colour is many times faster than a circle for each image.
    /** @type {Map<string, string>} */
    const paths = new Map();
    for (const [index, { x, y }] of spots.entries()) {
      const colour = colours.get(points[index].photo.label ?? "\0") ?? GREY;
      paths.set(colour, `${paths.get(colour) ?? ""}M${x.toFixed(1)} ${y.toFixed(1)}h0`);
    }
    const dot = {
      class: "dots",
      "stroke-linecap": "round",
      "stroke-width": points.length > 400 ? 4.5 : 7,
      opacity: 0.8,
    };
    return {
      parts: [...paths].map(([stroke, d]) => svg("path", { ...dot, stroke, d })),
      height: side,
      spots,
    };
  }

  return {
    title: `First two principal components of ${view.layers.names?.[layer]}${when}: ${held}`,
    legend: (many ? only : view.classes).map((name) => ({
      name,
      colour: colours.get(name) ?? GREY,
      shown: !only.length || only.includes(name),
      toggle: () => toggle("only", name),
    })),
    draw,
    table: () => [
      ["id", "label", "x", "y"],
      ...points.map(({ photo, x, y }) => [photo.id, photo.label, x, y]),
    ],
    stride: 25,
  };
}
