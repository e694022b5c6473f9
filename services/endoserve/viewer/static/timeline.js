// Draws the timeline's lanes, axis and legend.

import { createElement, getElement } from "./elements.js";
import { formatTime } from "./format.js";

const TICK_INTERVALS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200];
const MIN_TICK_SPACING_PX = 64;
const axis = getElement("axis");
let range = null; // null for still images, which have no time axis

function drawAxis() {
  axis.replaceChildren();
  if (!range || !axis.clientWidth) return;
  const pixelsPerMs = axis.clientWidth / Math.max(range.endMs - range.startMs, 1);
  const intervalMs = 1000 * TICK_INTERVALS_S.find((intervalS) => 1000 * intervalS * pixelsPerMs >= MIN_TICK_SPACING_PX);
  const lastTickMs = range.endMs - MIN_TICK_SPACING_PX / 2 / pixelsPerMs;
  for (let timeMs = range.startMs; timeMs < lastTickMs; timeMs += intervalMs) {
    const tick = createElement("span", {}, formatTime(timeMs).slice(0, -2));
    tick.style.left = `${(timeMs - range.startMs) * pixelsPerMs}px`;
    axis.append(tick);
  }
}

function createSwatch(laneState, flexGrow = 0) {
  const swatch = createElement("i");
  swatch.dataset.lane = laneState;
  swatch.style.flexGrow = flexGrow;
  return swatch;
}

/** Sets the times that the timeline spans. */
export function setTimelineRange(startMs, endMs, hasTimestamps) {
  range = hasTimestamps ? { startMs, endMs } : null;
  Object.assign(getElement("seek"), { min: startMs, max: endMs });
  drawAxis();
}

/** Draws the lanes of a review result. The legend lists the colors that they use. */
export function showLanes({ lanes = { polyp: [], bleeding: [] }, legend = {} } = {}) {
  for (const [kind, segments] of Object.entries(lanes)) {
    getElement(`${kind}-lane`).replaceChildren(...segments.map(([, columnCount, state]) => createSwatch(state, columnCount)));
  }
  const usedStates = new Set(Object.values(lanes).flat().map(([, , state]) => state));
  const entries = Object.entries(legend).filter(([state]) => usedStates.has(state)).reverse();
  getElement("lane-legend").replaceChildren(...entries.map(([state, text]) => createElement("li", {}, createSwatch(state), text)));
}

new ResizeObserver(drawAxis).observe(axis);
