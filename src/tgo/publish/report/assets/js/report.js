// Puts the report together.

import { showAttention } from "tgo/attention.js";
import { showClasses } from "tgo/classes.js";
import { menu } from "tgo/controls.js";
import { byId, html, refill } from "tgo/dom.js";
import { overBoth, showExplorer } from "tgo/explorer.js";
import { mount, mountAll } from "tgo/figure.js";
import { showGalleries } from "tgo/galleries.js";
import { lines } from "tgo/lines.js";
import { showProjection } from "tgo/projection.js";
import { currentView, data } from "tgo/run.js";
import { get, set, watch } from "tgo/state.js";
import { boxAll } from "tgo/tables.js";

const [first] = data.views;

boxAll();
if (data.lead?.chart) mount(byId("lead"), lines(data.lead.chart));
if (data.lead?.metric)
  mount(byId("lead"), overBoth(first.metrics[data.lead.metric], data.lead.marks ?? []));
showClasses();
showGalleries();
showProjection();
if (data.why) {
  mountAll(
    byId("why-charts"),
    data.why.charts.map((chart) => lines(chart)),
  );
  showAttention(data.why, first.times);
}
for (const host of document.querySelectorAll("div[data-claim]")) {
  const charts = data.claims[Number(host.getAttribute("data-claim"))];
  mountAll(
    /** @type {HTMLElement} */ (host),
    charts.map((chart) => lines(chart)),
  );
}
showExplorer();

const viewMenu = menu("view", "Classes, images and metrics of", (view) => set({ view }));
if (data.views.length > 1) byId("view-controls").append(viewMenu.element);
watch(["view"], () => {
  viewMenu.show(
    data.views.map(({ name }) => [name, name]),
    currentView().name,
  );
  const headings = [...document.querySelectorAll("section:not([hidden]) > h2:not(.minor)")];
  refill(
    byId("contents"),
    headings.map((heading) =>
      html(
        "button",
        { type: "button", click: () => heading.scrollIntoView() },
        heading.textContent,
      ),
    ),
  );
});

// A link opens at the part that its sender last used. After Back or a reload, the browser scrolls.
const [arrival] = /** @type {PerformanceNavigationTiming[]} */ (
  performance.getEntriesByType("navigation")
);
if (arrival?.type === "navigate") document.getElementById(get("part") ?? "")?.scrollIntoView();
