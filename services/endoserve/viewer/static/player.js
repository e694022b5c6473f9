// Plays an examination's frames. An image is always drawn together with its own findings.

import { getElement, showText } from "./elements.js";
import { formatTime } from "./format.js";
import { showFindings } from "./overlay.js";
import { setTimelineRange, showLanes } from "./timeline.js";

const canvas = getElement("image");
let frames = []; // frame events in time order, each with a `blob` unless it has no image
let files = [];
let hasTimestamps = false;
let playheadMs = 0;
let requestedFrame = null;
let drawnFrame = null;
let isDrawing = false;
let animationId = null;

/** Draws the requested frame. Requests that arrive during decoding are coalesced. */
async function drawFrame(frame) {
  requestedFrame = frame;
  if (isDrawing) return;
  isDrawing = true;
  while (drawnFrame !== requestedFrame) {
    const nextFrame = requestedFrame;
    const bitmap = nextFrame?.blob && (await createImageBitmap(nextFrame.blob).catch(() => null));
    if (nextFrame && !frames.includes(nextFrame)) continue; // another examination was opened
    Object.assign(canvas, { width: bitmap?.width ?? 0, height: bitmap?.height ?? 0 });
    if (bitmap) canvas.getContext("2d").drawImage(bitmap, 0, 0);
    bitmap?.close();
    drawnFrame = nextFrame;
    if (!nextFrame) continue;
    showText("placeholder", bitmap ? "" : nextFrame.is_outside_body ? "Outside the body: not shown" : "No picture");
    showFindings(nextFrame);
  }
  isDrawing = false;
}

const findFrameIndex = () => Math.max(frames.findLastIndex(({ time_ms }) => time_ms <= playheadMs), 0);

function movePlayhead(timeMs) {
  playheadMs = timeMs;
  const index = findFrameIndex();
  if (!frames[index]) return;
  getElement("seek").value = timeMs;
  const position = hasTimestamps ? `${formatTime(timeMs)} of ${formatTime(getElement("seek").max)}` : `Image ${index + 1} of ${frames.length}`;
  const fileName = files.length > 1 ? ` · ${files[frames[index].file_index].name}` : "";
  getElement("position").textContent = position + fileName;
  getElement("seek").ariaValueText = position;
  drawFrame(frames[index]);
}

function pausePlayback() {
  cancelAnimationFrame(animationId);
  animationId = null;
  getElement("play").textContent = "Play";
}

function togglePlayback() {
  if (animationId !== null) return pausePlayback();
  const endMs = frames.at(-1).time_ms;
  if (playheadMs >= endMs) playheadMs = frames[0].time_ms;
  let previousClockMs;
  const advancePlayhead = (clockMs) => {
    const elapsedMs = clockMs - (previousClockMs ?? clockMs);
    previousClockMs = clockMs;
    movePlayhead(Math.min(playheadMs + elapsedMs * getElement("speed").value, endMs));
    if (playheadMs < endMs) animationId = requestAnimationFrame(advancePlayhead);
    else pausePlayback();
  };
  animationId = requestAnimationFrame(advancePlayhead);
  getElement("play").textContent = "Pause";
}

function stepFrames(frameCount) {
  const index = findFrameIndex();
  // Frames can share a time, so the step goes to the nearest other time.
  const frame = frameCount > 0 ? frames[index + 1] : frames.findLast(({ time_ms }) => time_ms < frames[index].time_ms);
  if (frame) seekTo(frame.time_ms);
}

/** Pauses at a time of the examination. */
export function seekTo(timeMs) {
  pausePlayback();
  movePlayhead(timeMs);
}

/** Returns the time of the frame on display. */
export const getFrameTimeMs = () => frames[findFrameIndex()]?.time_ms ?? 0;

/** Removes every frame. `newFiles` names the files of the next examination. */
export function resetPlayer(newFiles = []) {
  pausePlayback();
  [frames, files, playheadMs] = [[], newFiles, 0];
  drawFrame(null);
  showFindings(null);
  showLanes();
  for (const id of ["controls", "timeline", "caption", "placeholder"]) getElement(id).hidden = true;
}

/** Appends a frame event and its JPEG, which may be null. With `isPreview`, it is also drawn. */
export function addFrame(event, blob, isPreview) {
  const { width, height, polyps, bleeding, time_ms } = event.findings;
  frames.push({ ...event, image: undefined, findings: { width, height, polyps, bleeding, time_ms }, blob });
  if (isPreview) drawFrame(frames.at(-1));
}

/** Enables the controls for a study event, or, without one, for the frames of an unfinished analysis. */
export function enablePlayback(study) {
  hasTimestamps = study?.has_timestamps ?? frames.some(({ findings }) => findings.time_ms !== undefined);
  document.body.classList.toggle("has-timestamps", hasTimestamps);
  if (!frames.length) return;
  getElement("controls").hidden = getElement("timeline").hidden = frames.length < 2;
  setTimelineRange(frames[0].time_ms, study?.end_ms ?? frames.at(-1).time_ms, hasTimestamps);
  const firstLesion = study?.sightings.find(({ state }) => state === "present");
  seekTo(firstLesion?.time_ms ?? frames.at(study ? 0 : -1).time_ms);
}

getElement("play").onclick = togglePlayback;
getElement("previous").onclick = () => stepFrames(-1);
getElement("next").onclick = () => stepFrames(1);
getElement("seek").oninput = ({ target }) => seekTo(target.valueAsNumber);
document.addEventListener("keydown", (event) => {
  const isPlayerFocused = event.target === document.body || event.target.id === "seek";
  if (!isPlayerFocused || getElement("controls").hidden || event.altKey || event.metaKey) return;
  if (event.key === " " && hasTimestamps) togglePlayback();
  else if (event.key === "ArrowLeft" || event.key === "ArrowRight") stepFrames(event.key === "ArrowLeft" ? -1 : 1);
  else return;
  event.preventDefault();
});
