// Tables that scroll by themselves, sort by a column, and are saved as LaTeX or CSV.

import { html } from "tgo/dom.js";
import { asCsv, asLatex, saveButton } from "tgo/exports.js";

/**
 * Returns the table in its box, with the buttons that save it.
 * @param {HTMLTableElement} table
 */
export function boxed(table) {
  const title = table.caption?.textContent ?? "Table";
  const rows = () => [...table.rows].map((row) => [...row.cells].map(contentOf));
  const saves = [
    saveButton(title, "LaTeX", () => asLatex(title, rows())),
    saveButton(title, "CSV", () => asCsv(rows())),
  ];
  return html(
    "div",
    {},
    html("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": title }, table),
    html("div", { class: "choices" }, saves),
  );
}

/** Does the same for the tables that came with the page. */
export function boxAll() {
  for (const table of document.querySelectorAll("table")) {
    const place = html("div");
    table.replaceWith(place);
    place.replaceWith(boxed(table));
  }
}

/**
 * @param {string} caption
 * @param {string[]} columns
 * @param {HTMLTableCellElement[][]} rows
 */
export function sortable(caption, columns, rows) {
  const body = html(
    "tbody",
    {},
    rows.map((cells) => html("tr", {}, cells)),
  );
  const heads = columns.map((name, column) =>
    html(
      "th",
      { class: rows[0][column].className },
      html("button", { type: "button", click: () => sort(column) }, name),
    ),
  );

  /** @param {number} column Cells without a number go last, whichever way it is sorted. */
  function sort(column) {
    const sign = heads[column].ariaSort === "ascending" ? -1 : 1;
    for (const head of heads) head.ariaSort = null;
    heads[column].ariaSort = sign > 0 ? "ascending" : "descending";
    const keyed = [...body.rows].map((row) => ({ row, key: contentOf(row.cells[column]) }));
    keyed.sort(({ key: a }, { key: b }) => {
      if (typeof a === "number") return typeof b === "number" ? sign * (a - b) : -1;
      return typeof b === "number" ? 1 : sign * a.localeCompare(b, "en", { numeric: true });
    });
    body.append(...keyed.map(({ row }) => row));
  }

  return boxed(
    html(
      "table",
      { class: "numbers" },
      html("caption", {}, caption),
      html("thead", {}, html("tr", {}, heads)),
      body,
    ),
  );
}

/** @param {HTMLTableCellElement} cell A name stays text even if it looks like a number. */
function contentOf(cell) {
  const content = cell.textContent?.trim() ?? "";
  const isNumber =
    cell.tagName === "TD" &&
    !cell.classList.contains("text") &&
    content !== "" &&
    !Number.isNaN(Number(content));
  return isNumber ? Number(content) : content;
}
