// Draws a frame's outlines, labels and caption.

import { createElement, getElement, showText } from "./elements.js";
import { positionLabel } from "./labels.js";

const LABEL_HEIGHT_PX = 19;
const LABEL_PADDING_PX = 4;
const overlay = getElement("overlay");
const measuringContext = Object.assign(new OffscreenCanvas(1, 1).getContext("2d"), { font: "600 13px system-ui, sans-serif" });
let currentFrame = null;
let lesionsById = new Map();

function createSvgElement(tagName, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

/** Returns the lesion that a sighting belongs to, following merges. */
function resolveLesion(id) {
  const lesion = lesionsById.get(id) ?? { id };
  return lesion.merged_into ? resolveLesion(lesion.merged_into) : lesion;
}

function drawOverlay() {
  overlay.replaceChildren();
  if (!currentFrame?.findings.width) return;
  const { findings, polyp_numbers, pathology_texts } = currentFrame;
  const { clientWidth, clientHeight } = getElement("stage");
  const scale = Math.min(clientWidth / findings.width, clientHeight / findings.height);
  const [width, height] = [findings.width * scale, findings.height * scale];
  const bounds = { x: (clientWidth - width) / 2, y: (clientHeight - height) / 2, width, height };
  const drawOutline = ({ outline }, className) => {
    const points = outline.map(({ x, y }) => `${bounds.x + x * scale},${bounds.y + y * scale}`).join(" ");
    overlay.append(createSvgElement("polygon", { class: className, points }));
  };
  const obstacles = findings.polyps.map(({ box }) => ({
    x: bounds.x + box.x_min * scale,
    y: bounds.y + box.y_min * scale,
    width: (box.x_max - box.x_min) * scale,
    height: (box.y_max - box.y_min) * scale,
  }));

  for (const region of findings.bleeding?.regions ?? []) drawOutline(region, "blood");
  findings.polyps.forEach((polyp, index) => {
    const { id: number, decision, pathology_text = pathology_texts[index] } = resolveLesion(polyp_numbers[index]);
    const isRejected = decision === "DECISION_REJECTED";
    const isBrief = polyp.track_id && !polyp.alert && decision !== "DECISION_CONFIRMED";
    drawOutline(polyp, isRejected ? "rejected" : isBrief ? "polyp brief" : "polyp");
    const texts = [`Polyp ${number}: ${isRejected ? "rejected" : pathology_text}`, `Polyp ${number}`, `${number}`];
    const labels = texts.map((text) => ({ text, width: measuringContext.measureText(text).width + 2 * LABEL_PADDING_PX, height: LABEL_HEIGHT_PX }));
    const { text, ...rectangle } = positionLabel(labels, obstacles[index], bounds, obstacles);
    obstacles.push(rectangle);
    overlay.append(
      createSvgElement("rect", rectangle),
      createSvgElement("text", { x: rectangle.x + LABEL_PADDING_PX, y: rectangle.y + LABEL_HEIGHT_PX / 2 }, text),
    );
  });
}

/** Shows a frame event's findings, or removes them if `frame` is null. */
export function showFindings(frame) {
  currentFrame = frame;
  const parts = (frame?.caption ?? [{ text: "not analysed", is_warning: true }]).map(({ text, is_warning }) => {
    const part = createElement("span", {}, text);
    part.dataset.state = is_warning ? "indeterminate" : "";
    return part;
  });
  getElement("caption").replaceChildren("This frame", ...parts);
  getElement("caption").hidden = false;
  if (frame?.intended_use) showText("intended-use", frame.intended_use);
  drawOverlay();
}

/**
 * Labels each polyp as its card does. An entry has an `id`, and any of `decision`, `merged_into` and `pathology_text`.
 * The entries of one id are combined. They must have no merge cycle.
 */
export function setPolypLabels(entries) {
  lesionsById = new Map();
  for (const entry of entries) lesionsById.set(entry.id, { ...lesionsById.get(entry.id), ...entry });
  drawOverlay();
}

new ResizeObserver(drawOverlay).observe(getElement("stage"));
