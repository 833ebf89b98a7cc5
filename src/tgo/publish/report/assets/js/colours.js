// Colours that can be told apart on a light page and on a dark one.

const DISTINCT = [
  "#3b82c4",
  "#d9603b",
  "#2a9d8f",
  "#d39b12",
  "#9b6fc0",
  "#8a8f98",
  "#d96bb0",
  "#3fb6d3",
  "#a5714f",
  "#7cb518",
];
const HEAT = [
  [27, 12, 65],
  [120, 28, 109],
  [207, 68, 70],
  [251, 155, 6],
  [246, 240, 140],
];
const DEPTH = [
  [222, 176, 38],
  [74, 178, 106],
  [38, 143, 150],
  [77, 112, 196],
  [140, 86, 190],
];

export const GREY = "#8a8f98";

/** @param {number} index */
export function distinct(index) {
  return DISTINCT[index] ?? `hsl(${(index * 137.5) % 360}, 60%, ${42 + 9 * (index % 3)}%)`;
}

/** @param {number} share From 0 to 1. */
export function heat(share) {
  return along(HEAT, share);
}

/** @param {number} share From 0 to 1. */
export function deep(share) {
  return along(DEPTH, share);
}

/**
 * @param {number[][]} stops
 * @param {number} share
 */
function along(stops, share) {
  const place = Math.min(Math.max(share, 0), 0.9999) * (stops.length - 1);
  const [from, to] = stops.slice(Math.floor(place));
  return `rgb(${from.map((channel, index) => Math.round(channel + (to[index] - channel) * (place % 1)))})`;
}
