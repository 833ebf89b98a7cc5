// Menus and sliders that show a choice of the state, and change it.

import { figure, html } from "tgo/dom.js";
import { get, set } from "tgo/state.js";

/**
 * What each place of an axis is called, in the address too.
 * @param {Axis} axis
 */
export function namesOf(axis) {
  return axis.names ?? axis.values.map(figure);
}

/**
 * The chosen place of an axis. A time that the axis lacks gives the nearest that it has.
 * @param {string} key
 * @param {Axis} axis
 * @param {number} otherwise
 */
export function placeOf(key, axis, otherwise = axis.values.length - 1) {
  const chosen = get(key);
  if (chosen === null) return otherwise;
  const place = namesOf(axis).indexOf(chosen);
  if (place >= 0 || axis.names || Number.isNaN(Number(chosen)))
    return place < 0 ? otherwise : place;
  const gaps = axis.values.map((value) => Math.abs(value - Number(chosen)));
  return gaps.indexOf(Math.min(...gaps));
}

/**
 * `show` sets it to an axis and a place. It hides itself where there is nothing to choose.
 * @param {string} id
 * @param {string} key
 * @param {string} part Of the page, for a link to open at.
 */
export function slider(id, key, part) {
  const input = html("input", { id, type: "range", autocomplete: "off" });
  const [title, output] = [html("span"), html("output", { "aria-hidden": true })];
  const element = html("label", {}, title, input, output);
  let names = [""];
  input.addEventListener("input", () => set({ [key]: names[input.valueAsNumber], part }));
  /** @type {(axis: Axis, place: number) => void} */
  const show = (axis, place) => {
    names = namesOf(axis);
    element.hidden = names.length < 2;
    title.textContent = axis.label;
    input.max = String(names.length - 1);
    input.value = String(place);
    input.ariaValueText = output.textContent = names[place];
  };
  return { element, show };
}

/**
 * `show` sets its options, as pairs of value and text, and the chosen one.
 * @param {string} id
 * @param {string} title
 * @param {(value: string) => void} choose
 */
export function menu(id, title, choose) {
  const select = html("select", { id, autocomplete: "off", change: () => choose(select.value) });
  let listed = "";
  /** @type {(options: string[][], chosen: string) => void} */
  const show = (options, chosen) => {
    if (listed !== JSON.stringify(options)) {
      select.replaceChildren(...options.map(([value, text]) => html("option", { value }, text)));
      listed = JSON.stringify(options);
    }
    select.value = chosen;
  };
  return { element: html("label", {}, title, select), show };
}
