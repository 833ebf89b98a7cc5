// Charts as SVG, and tables as CSV and LaTeX. Names stay text in each.

import { text } from "tgo/axes.js";
import { html, svg } from "tgo/dom.js";

const WIDTH = 560;
/** @type {Record<string, string>} */
const LATEX = {
  "\\": "\\textbackslash{}",
  "~": "\\textasciitilde{}",
  "^": "\\textasciicircum{}",
  "<": "\\textless{}",
  ">": "\\textgreater{}",
  "|": "\\textbar{}",
  "[": "{[}",
  "*": "{*}",
};

/**
 * @param {string} title
 * @param {string} kind
 * @param {() => string} content
 */
export function saveButton(title, kind, content) {
  const suffix = kind === "LaTeX" ? "tex" : kind.toLowerCase();
  const click = () => {
    const href = URL.createObjectURL(new Blob([content()]));
    html("a", {
      href,
      download: `${title.replace(/[^\p{L}\p{N}]+/gu, "-").toLowerCase()}.${suffix}`,
    }).click();
    setTimeout(() => URL.revokeObjectURL(href), 10_000);
  };
  return html(
    "button",
    { type: "button", class: "save", "aria-label": `${kind} of ${title}`, click },
    kind,
  );
}

/** @param {(string | number | null | undefined)[][]} rows */
export function asCsv(rows) {
  /** @param {string | number | null | undefined} cell */
  const write = (cell) => {
    if (typeof cell !== "string") return cell ?? "";
    // A spreadsheet runs a cell that starts like a formula. A leading ' keeps it text.
    return `"${cell.replace(/^[=+\-@\t\r']/, "'$&").replaceAll('"', '""')}"`;
  };
  return `${rows.map((row) => row.map(write).join(",")).join("\n")}\n`;
}

/**
 * @param {string} caption
 * @param {(string | number)[][]} rows
 */
export function asLatex(caption, rows) {
  /** @param {string | number} cell */
  const write = (cell) =>
    String(cell).replace(/[\\~^<>|[*#$%&_{}]/g, (mark) => LATEX[mark] ?? `\\${mark}`);
  const [head, ...body] = rows.map((row) => `${row.map(write).join(" & ")} \\\\`);
  const columns = `l${"r".repeat(rows[0].length - 1)}`;
  const table = [
    `\\begin{tabular}{${columns}}`,
    "\\toprule",
    head,
    "\\midrule",
    ...body,
    "\\bottomrule",
    "\\end{tabular}",
  ];
  return [
    "% Needs \\usepackage{booktabs}",
    "\\begin{table}",
    "\\centering",
    `\\caption{${write(caption)}}`,
    ...table,
    "\\end{table}",
    "",
  ].join("\n");
}

/**
 * On its own, in dark ink, with its title and legend.
 * @param {Drawing} drawing
 */
export function asSvg({ title, legend = [], draw }) {
  const { parts, height } = draw(WIDTH);
  const entries = legend.filter((entry) => entry.shown !== false);
  const start = { "text-anchor": "start" };
  const keys = entries.flatMap(({ name, colour }, row) => [
    svg("rect", { x: 10, y: height + 32 + 16 * row, width: 10, height: 10, fill: colour }),
    text(26, height + 41 + 16 * row, name, start),
  ]);
  const size = {
    width: Math.max(WIDTH, 7.5 * title.length),
    height: height + 36 + 16 * entries.length,
  };
  const style = { color: "#1d2530", "font-family": "sans-serif", "font-size": 11 };
  const heading = text(10, 16, title, { ...start, "font-size": 13, "font-weight": "bold" });
  const body = svg("g", { transform: "translate(0 24)" }, parts);
  return new XMLSerializer().serializeToString(
    svg("svg", { ...size, ...style }, heading, body, keys),
  );
}
