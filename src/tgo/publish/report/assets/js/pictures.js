// Thumbnails, cut from the one sheet that holds them all, and galleries of them.

import { html } from "tgo/dom.js";
import { data } from "tgo/run.js";

const AT_FIRST = 12;
const AT_MOST = 60;

if (data.sheet) {
  // Through a rule of its own: in a custom property, every element would inherit the long text.
  document.head.append(html("style", {}, `.tile { background-image: url("${data.sheet.url}"); }`));
}

/**
 * @param {number | undefined} place
 * @param {string} name
 */
export function tile(place, name) {
  if (!data.sheet || place === undefined) return null;
  const { columns, rows } = data.sheet;
  const [x, y] = [
    (place % columns) / (columns - 1),
    Math.floor(place / columns) / Math.max(1, rows - 1),
  ];
  const style = `background-size: ${100 * columns}% ${100 * rows}%; background-position: ${100 * x}% ${100 * y}%`;
  return html("span", { class: "tile", role: "img", "aria-label": name, style });
}

/**
 * An image with its id and its given and predicted label.
 * @param {Photo} photo
 * @param {string} remark
 */
export function described(photo, remark = "") {
  const facts = [
    photo.label && `Label: ${photo.label}`,
    photo.predicted && `Predicted: ${photo.predicted}`,
    remark,
  ];
  const words = html(
    "span",
    {},
    html("b", {}, photo.id),
    facts.map((fact) => fact && html("div", {}, fact)),
  );
  return [tile(photo.tile, photo.id), tile(photo.copyTile, photo.copyOf ?? ""), words].flatMap(
    (part) => part ?? [],
  );
}

/**
 * @param {Photo[]} photos
 * @param {(photo: Photo) => string} [remark]
 */
export function gallery(photos, remark) {
  /** @param {Photo} photo */
  const item = (photo) => html("li", {}, described(photo, remark?.(photo)));
  const list = html("ul", { class: "gallery" }, photos.slice(0, AT_FIRST).map(item));
  const rest = photos.slice(AT_FIRST, AT_MOST);
  const more = html("button", { type: "button", click: showRest }, `Show ${rest.length} more`);
  function showRest() {
    list.append(...rest.map(item));
    more.remove();
  }
  return html("div", {}, list, rest.length > 0 && more);
}
