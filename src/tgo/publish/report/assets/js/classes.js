// The part on classes: choose a hard class or a confused pair, follow it, and see its images.

import { codes, matrix, pairsOf, shares } from "tgo/confusion.js";
import { menu } from "tgo/controls.js";
import { byId, figure, html, refill } from "tgo/dom.js";
import { mountAll } from "tgo/figure.js";
import { lines } from "tgo/lines.js";
import { gallery } from "tgo/pictures.js";
import { currentView } from "tgo/run.js";
import { get, set, watch } from "tgo/state.js";
import { sortable } from "tgo/tables.js";

const OFFERED = 6;

export function showClasses() {
  const [choices, charts, photos, grid, tables] = [{}, { class: "columns" }, {}, {}, {}].map(
    (own) => html("div", own),
  );
  const classMenu = menu("class", "Class", (name) =>
    set({ class: name, as: null, part: "classes" }),
  );
  const follow = html(
    "div",
    { class: "card", id: "follow" },
    choices,
    html("div", { class: "controls" }, classMenu.element),
    charts,
    photos,
    grid,
  );
  byId("class-parts").append(follow, tables);

  watch(["view"], () => {
    const view = currentView();
    byId("classes").hidden = !(view.predictions || view.classTable || view.closest.length);
    follow.hidden = !view.predictions;
    refill(
      tables,
      [classTable(view), closestMeans(view)].map(
        (table) => table && html("div", { class: "card" }, table),
      ),
    );
  });
  watch(["view", "class", "as"], () => {
    const view = currentView();
    if (!view.predictions) return;
    const { names } = view.predictions;
    const pairs = pairsOf(
      codes(view.predictions.labels),
      codes(view.predictions.overLayers[view.main]),
    );
    const [label, predicted] = chosenPair(names, pairs);
    /** @type {(label: number, predicted: number) => void} */
    const choose = (given, guessed) =>
      set({ class: names[given], as: names[guessed], part: "classes" });
    classMenu.show(
      view.classes.map((name) => [name, name]),
      names[label],
    );
    refill(choices, offers(names, pairs, [label, predicted], choose));
    mountAll(
      charts,
      courses(view, view.predictions, label, predicted).map((chart) => lines(chart)),
    );
    refill(photos, imagesOf(view, names[label], names[predicted]));
    refill(grid, matrix(names, pairs, [label, predicted], choose));
  });
}

/**
 * By default the most confused pair. A class alone is paired with itself.
 * @param {string[]} names
 * @param {import("tgo/confusion.js").Pair[]} pairs
 */
function chosenPair(names, pairs) {
  const [label, predicted] = ["class", "as"].map((key) => names.indexOf(get(key) ?? "\0"));
  if (label >= 0) return [label, predicted < 0 ? label : predicted];
  const worst = pairs.find((pair) => pair.label !== pair.predicted);
  return worst ? [worst.label, worst.predicted] : [0, 0];
}

/**
 * @param {string[]} names
 * @param {import("tgo/confusion.js").Pair[]} pairs
 * @param {number[]} chosen
 * @param {(label: number, predicted: number) => void} choose
 */
function offers(names, pairs, chosen, choose) {
  const wrong = pairs.filter((pair) => pair.label !== pair.predicted);
  /** @type {Map<number, number>} */
  const missed = new Map();
  for (const { label, share } of wrong) missed.set(label, (missed.get(label) ?? 0) + share);
  /** @type {(label: number, predicted: number, words: string) => HTMLElement} */
  const button = (label, predicted, words) => {
    const pressed = label === chosen[0] && predicted === chosen[1];
    return html(
      "button",
      {
        type: "button",
        "aria-pressed": pressed,
        "data-key": words,
        click: () => choose(label, predicted),
      },
      words,
    );
  };
  const hardest = [...missed].sort((a, b) => b[1] - a[1]).slice(0, OFFERED);
  const rows = {
    "Most confused": wrong
      .slice(0, OFFERED)
      .map((pair) =>
        button(
          pair.label,
          pair.predicted,
          `${percent(pair.share)} of “${names[pair.label]}” taken for “${names[pair.predicted]}”`,
        ),
      ),
    Hardest: hardest.map(([label, share]) =>
      button(label, label, `“${names[label]}”, ${percent(1 - share)} right`),
    ),
  };
  return Object.entries(rows).map(
    ([title, buttons]) =>
      buttons.length > 0 && html("div", { class: "choices" }, html("b", {}, title), buttons),
  );
}

/**
 * @param {View} view
 * @param {Predictions} predictions
 * @param {number} label
 * @param {number} predicted
 * @returns {Chart[]}
 */
function courses(view, { names, labels, times, overTime, overLayers }, label, predicted) {
  /** @type {(title: string, axis: Axis, frames: string[], loose: boolean) => Chart[]} */
  const chart = (title, axis, frames, loose) => {
    const [given, guesses] = [codes(labels), frames.map(codes)];
    const series = [...new Set([label, predicted])].map((guess) => {
      const name = guess === label ? "Right" : `Taken for “${names[guess]}”`;
      return { name, x: axis.values, loose, ...shares(given, guesses, label, guess) };
    });
    return frames.length > 1
      ? [
          {
            title: `Share of “${names[label]}” ${series[1] ? "" : "that is right "}${title}`,
            axis,
            series,
            fromZero: true,
          },
        ]
      : [];
  };
  return [
    ...chart(
      `over training, in ${view.layers.names?.[view.main]}`,
      { ...view.times, values: times },
      overTime,
      false,
    ),
    ...chart(
      `by layer${times.length > 1 ? ", at the end" : ""}`,
      view.layers,
      overLayers,
      !view.ordered,
    ),
  ];
}

/**
 * @param {View} view
 * @param {string} label
 * @param {string} predicted
 */
function imagesOf(view, label, predicted) {
  const own = view.images.filter((photo) => photo.label === label && photo.predicted !== undefined);
  const photos = own.filter((photo) => label === predicted || photo.predicted === predicted);
  const title =
    label === predicted
      ? `Images of “${label}”, the worst first`
      : `Images of “${label}” that were taken for “${predicted}”`;
  const none = html(
    "p",
    { class: "quiet" },
    "This page holds none of them. images.csv lists them all.",
  );
  return [
    html("h3", {}, title),
    photos.length ? gallery(photos.sort((a, b) => (a.margin ?? 0) - (b.margin ?? 0))) : none,
  ];
}

/** @param {View} view */
function classTable({ classTable: table, classes, layers, main }) {
  if (!table) return null;
  const rows = classes.map((name, row) => [
    html("th", { scope: "row" }, name),
    html("td", {}, String(table.sizes[row])),
    ...table.values[row].map((value, column) =>
      html("td", {}, figure(value) || table.notes[row][column]),
    ),
  ]);
  return sortable(
    `Each class, in ${layers.names?.[main]}`,
    ["Class", "Images", ...table.columns],
    rows,
  );
}

/** @param {View} view */
function closestMeans({ closest }) {
  const rows = closest.map(([a, b, distance]) => [
    html("th", { scope: "row" }, a),
    html("td", { class: "text" }, b),
    html("td", {}, figure(distance)),
  ]);
  return (
    rows.length > 0 &&
    sortable("The classes whose means are closest", ["Class", "Other class", "Distance"], rows)
  );
}

/** @param {number} share */
function percent(share) {
  return `${Math.round(100 * share)}%`;
}
