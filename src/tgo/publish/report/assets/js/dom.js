// Making elements. Text only ever goes in as text nodes, so no name can become markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {Element} T
 * @param {T} element
 * @param {Record<string, unknown>} attributes Functions become listeners.
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, () => value());
    else if (value != null) element.setAttribute(name, String(value));
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Record<string, unknown>} attributes
 * @param {(Child | Child[])[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Record<string, unknown>} attributes
 * @param {(Child | Child[])[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Replaces the content, and keeps the keyboard's focus on the button that had it.
 * @param {HTMLElement} host
 * @param {(Child | Child[])[]} children
 */
export function refill(host, ...children) {
  const key =
    host.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  host.replaceChildren();
  fill(host, {}, children);
  for (const button of key ? host.querySelectorAll("button") : []) {
    if (button.dataset.key === key) button.focus({ preventScroll: true });
  }
}

export function pageData() {
  return JSON.parse(byId("data").textContent ?? "");
}

/** @param {string} text In base 64. */
export function bytes(text) {
  const raw = atob(text);
  const found = new Uint8Array(raw.length);
  for (let index = 0; index < raw.length; index++) found[index] = raw.charCodeAt(index);
  return found;
}

/** @param {number | null | undefined} value */
export function figure(value) {
  if (value == null) return "";
  return String(Number.isInteger(value) ? value : Number(value.toPrecision(4)));
}
