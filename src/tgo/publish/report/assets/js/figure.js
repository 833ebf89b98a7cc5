// Puts a drawing in the page. It refits its box, and reads out the point under pointer or keys.

import { html, refill, svg } from "tgo/dom.js";
import { asCsv, asSvg, saveButton } from "tgo/exports.js";

const HINT = "Point, tap or use the arrow keys to read a value.";

/** @type {WeakMap<Element, () => void>} */
const redraws = new WeakMap();
const resizes = new ResizeObserver((entries) => {
  requestAnimationFrame(() => {
    for (const { target } of entries) {
      if (target.isConnected) redraws.get(target)?.();
      else resizes.unobserve(target);
    }
  });
});

/**
 * @param {HTMLElement} host
 * @param {Drawing} drawing
 */
export function mount(host, drawing) {
  const hadFocus = host.querySelector(".plot") === document.activeElement;
  const { title, legend = [] } = drawing;
  const plot = html("div", {
    class: "plot",
    tabindex: 0,
    role: "img",
    "aria-label": `${title}. ${HINT}`,
  });
  const readout = html("p", { class: "readout", "aria-live": "polite" });
  const saves = [
    saveButton(title, "SVG", () => asSvg(drawing)),
    saveButton(title, "CSV", () => asCsv(drawing.table())),
  ];
  const keys = html("div", { class: "legend" }, legend.map(legendEntry));
  refill(
    host,
    html(
      "figure",
      {},
      html("figcaption", {}, title),
      keys,
      plot,
      html("div", { class: "below" }, readout, saves),
    ),
  );
  if (hadFocus) plot.focus({ preventScroll: true });

  const ring = svg("circle", { r: 6, fill: "none", stroke: "currentColor", "stroke-width": 2 });
  /** @type {Spot[]} */
  let spots = [];
  let [width, place] = [0, -1];

  /** @param {number} index */
  function show(index) {
    place = index;
    const spot = spots[index];
    ring.setAttribute("transform", spot ? `translate(${spot.x} ${spot.y})` : "translate(-99 -99)");
    refill(readout, spot ? spot.read() : html("span", { class: "quiet" }, HINT));
  }

  function redraw() {
    const fitting = plot.clientWidth || width || 520; // a closed <details> has no width yet
    if (fitting === width) return;
    width = fitting;
    const drawn = drawing.draw(width);
    spots = drawn.spots;
    refill(
      plot,
      svg("svg", { viewBox: `0 0 ${width} ${drawn.height}`, "font-size": 11 }, drawn.parts, ring),
    );
    show(place < 0 ? spots.findIndex((spot) => spot.first) : place);
  }

  /** @param {MouseEvent} event */
  function point(event) {
    const box = plot.getBoundingClientRect();
    const gaps = spots.map(({ x, y }) =>
      Math.hypot(x + box.left - event.clientX, y + box.top - event.clientY),
    );
    show(gaps.indexOf(Math.min(...gaps)));
  }

  plot.addEventListener("pointermove", point);
  plot.addEventListener("click", (event) => {
    point(event);
    spots[place]?.pick?.();
  });
  plot.addEventListener("keydown", (event) => {
    const stride = drawing.stride ?? 1;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: stride, ArrowDown: -stride }[event.key];
    if (event.key === "Enter") spots[place]?.pick?.();
    if (!step) return;
    event.preventDefault();
    show(place < 0 ? 0 : spots[place + step] ? place + step : place);
  });
  redraws.set(plot, redraw);
  resizes.observe(plot);
  redraw();
}

/**
 * Mounts each drawing in a box of its own. Boxes are used again, so that the page does not jump.
 * @param {HTMLElement} host
 * @param {Drawing[]} drawings
 */
export function mountAll(host, drawings) {
  while (host.children.length > drawings.length) host.lastElementChild?.remove();
  while (host.children.length < drawings.length) host.append(html("div"));
  for (const [index, drawing] of drawings.entries())
    mount(/** @type {HTMLElement} */ (host.children[index]), drawing);
}

/** @param {LegendEntry} entry */
function legendEntry({ name, colour, shown, toggle }) {
  const content = [html("span", { class: "swatch", style: `background: ${colour}` }), name];
  if (!toggle) return html("span", {}, content);
  return html(
    "button",
    { type: "button", "aria-pressed": shown, "data-key": name, click: toggle },
    content,
  );
}
