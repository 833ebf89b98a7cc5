// Every head by its distance and entropy, and where the attention of a few images ends up.

import { extent, frame, text } from "tgo/axes.js";
import { deep } from "tgo/colours.js";
import { namesOf, placeOf, slider } from "tgo/controls.js";
import { byId, bytes, figure, html, refill, svg } from "tgo/dom.js";
import { mount } from "tgo/figure.js";
import { watch } from "tgo/state.js";

/**
 * @param {Why} why
 * @param {Axis} times
 */
export function showAttention({ heads, rollout }, times) {
  if (!heads && !rollout) return;
  const timeSlider = slider("attention-time", "attention-time", "attention");
  const [plot, maps] = [html("div"), html("div", { class: "rollout" })];
  const about =
    "Brighter patches reach the pooled token more, through all the blocks' attention (rollout).";
  const beside =
    rollout &&
    html(
      "div",
      {},
      html("h3", {}, "Where attention goes"),
      html("p", { class: "quiet" }, about),
      maps,
    );
  const parts = html("div", { class: "columns" }, heads && plot, beside);
  byId("attention").append(
    html("div", { class: "card" }, html("div", { class: "controls" }, timeSlider.element), parts),
  );

  watch(["attention-time"], () => {
    const time = placeOf("attention-time", times);
    timeSlider.show(times, time);
    const when =
      times.values.length > 1 ? `, ${times.label.toLowerCase()} ${namesOf(times)[time]}` : "";
    if (heads) mount(plot, headChart(heads, time, when));
    if (rollout)
      refill(
        maps,
        rollout.images.map((src, index) => shaded(src, rollout.grid, rollout.maps[time][index])),
      );
  });
}

/**
 * The axes cover all checkpoints, so that the heads can be seen to move.
 * @param {NonNullable<Why["heads"]>} heads
 * @param {number} time
 * @param {string} when
 * @returns {Drawing}
 */
function headChart({ blocks, distance, entropy }, time, when) {
  const legend = blocks.map((name, index) => ({
    name,
    colour: deep(index / Math.max(1, blocks.length - 1)),
  }));
  const points = legend.flatMap(({ name, colour }, block) =>
    distance[time][block].map((far, head) => ({
      name,
      colour,
      head: head + 1,
      far,
      even: entropy[time][block][head],
    })),
  );
  /** @param {number} width */
  function draw(width) {
    const axis = { label: "Attention distance, in image sides", values: extent(distance.flat(2)) };
    const { x, y, left, parts, height } = frame(width, axis, extent(entropy.flat(2)), 280);
    parts.push(text(left + 4, 18, "Entropy", { "text-anchor": "start" }));
    parts.push(
      ...points.map(({ far, even, colour }) =>
        svg("circle", { cx: x(far), cy: y(even), r: 4, fill: colour, opacity: 0.85 }),
      ),
    );
    const spots = points.map(({ name, head, far, even }) => ({
      x: x(far),
      y: y(even),
      read: () => [`${name}, head ${head}: distance ${figure(far)}, entropy ${figure(even)}`],
    }));
    return { parts, height, spots };
  }
  const table = () => [
    ["layer", "head", "distance", "entropy"],
    ...points.map(({ name, head, far, even }) => [name, head, far, even]),
  ];
  return {
    title: `Each head's attention distance and entropy${when}`,
    legend,
    draw,
    table,
    stride: distance[time][0].length,
  };
}

/**
 * @param {string} src
 * @param {number[]} grid
 * @param {string} map
 */
function shaded(src, [height, width], map) {
  const canvas = html("canvas", { width, height, "aria-hidden": true });
  const shade = new ImageData(width, height);
  for (const [index, weight] of bytes(map).entries())
    shade.data.set([10, 10, 60, 0.85 * (255 - weight)], 4 * index);
  canvas.getContext("2d")?.putImageData(shade, 0, 0);
  return html(
    "div",
    {},
    html("img", { src, alt: "An example image, darkened where attention is weak" }),
    canvas,
  );
}
