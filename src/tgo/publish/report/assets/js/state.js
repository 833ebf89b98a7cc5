// What the reader has chosen lives in the address, so Back, a reload and a link all restore it.

/** @type {{keys: string[], render: () => void, seen: string}[]} */
const watchers = [];
let chosen = new URLSearchParams(location.hash.slice(1));
let pending = 0;

/** @param {string} key */
export function get(key) {
  return chosen.get(key);
}

/** @param {string} key */
export function getAll(key) {
  return chosen.getAll(key);
}

/** @param {Record<string, string | string[] | null>} changes */
export function set(changes) {
  for (const [key, value] of Object.entries(changes)) {
    chosen.delete(key);
    for (const each of [value ?? []].flat()) chosen.append(key, each);
  }
  // Browsers refuse more than a few changes of address a second, which a dragged slider makes.
  if (pending) clearTimeout(pending);
  else save();
  pending = window.setTimeout(() => {
    pending = 0;
    save();
  }, 100);
  update();
}

/**
 * Adds a value to a list, or takes it out.
 * @param {string} key
 * @param {string} value
 */
export function toggle(key, value) {
  const values = getAll(key);
  set({
    [key]: values.includes(value) ? values.filter((each) => each !== value) : [...values, value],
  });
}

/**
 * Renders now, and again whenever one of these choices changes.
 * @param {string[]} keys
 * @param {() => void} render
 */
export function watch(keys, render) {
  watchers.push({ keys, render, seen: snapshot(keys) });
  render();
}

/** @param {string[]} keys */
function snapshot(keys) {
  return JSON.stringify(keys.map(getAll));
}

function update() {
  for (const watcher of watchers) {
    const now = snapshot(watcher.keys);
    if (now === watcher.seen) continue;
    watcher.seen = now;
    watcher.render();
  }
}

function save() {
  history.replaceState(null, "", `#${chosen}`);
}

window.addEventListener("beforeunload", () => pending && save());
window.addEventListener("hashchange", () => {
  chosen = new URLSearchParams(location.hash.slice(1));
  update();
});
