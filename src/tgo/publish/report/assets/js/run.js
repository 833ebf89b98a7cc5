// The report's data, and the set and labelling that the reader has chosen.

import { pageData } from "tgo/dom.js";
import { get } from "tgo/state.js";

/** @type {ReportData} */
export const data = pageData();

export function currentView() {
  return data.views.find((view) => view.name === get("view")) ?? data.views[0];
}
