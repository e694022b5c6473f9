// A lesion's card: its image beside its questions. No question has a default answer.

import { YES_NO_OPTIONS, getElement, readBoolean, setOptions } from "./elements.js";
import { seekTo } from "./player.js";

export const CONFIRMED = "DECISION_CONFIRMED";
export const MERGED = "DECISION_MERGED";

const listEnumOptions = (prefix, labels, emptyLabel = "") => [
  ["", emptyLabel],
  ...labels.map((label) => [`${prefix} ${label}`.toUpperCase().replaceAll(/[ -]/g, "_"), label]),
];
const ENUM_OPTIONS = {
  site: listEnumOptions("site", ["rectum", "sigmoid", "descending", "splenic flexure", "transverse", "hepatic flexure", "ascending", "caecum", "right colon", "left colon"]),
  histology: listEnumOptions("histology", ["tubular adenoma", "tubulovillous adenoma", "villous adenoma", "sessile serrated", "traditional serrated adenoma", "hyperplastic", "normal", "cancer", "not retrieved"], "pending"),
  dysplasia: listEnumOptions("dysplasia", ["none", "low grade", "high grade", "ungraded"]),
  optical_call: listEnumOptions("pathology label", ["adenoma", "non-adenoma", "uncertain"]),
};

/** Sets a card's decision. `mergedInto` applies only to MERGED. */
export function setDecision(card, decision, mergedInto = 0) {
  Object.assign(card.dataset, { decision, mergedInto });
  for (const button of card.querySelectorAll(".decision button")) button.ariaPressed = button.value === decision;
}

/** Creates a card for a sighting, or for a missed polyp if `id` is unset, with the answers of a review's `entry`. */
export function createCard({ kind, id, label, text, time_ms, image }, entry = {}) {
  const card = getElement("lesion-card").content.firstElementChild.cloneNode(true);
  const { elements } = card;
  Object.assign(card.dataset, { kind, id: id ?? "", timeMs: time_ms ?? "" });
  card.querySelector("h3").textContent = card.ariaLabel = label;
  card.querySelector("p").textContent = text;
  card.querySelector(id ? ".remove" : ".decision").hidden = true;
  card.querySelector(".details").hidden = kind !== "polyp";

  const thumbnail = card.querySelector(".thumbnail");
  thumbnail.disabled = time_ms === undefined;
  thumbnail.querySelector("span").textContent = thumbnail.disabled ? "No picture" : "Show";
  if (image) thumbnail.querySelector("img").src = `data:image/jpeg;base64,${image}`;
  card.onclick = ({ target }) => {
    if (thumbnail.disabled || target.closest("label, input, select, button:not(.thumbnail)")) return;
    seekTo(time_ms);
    getElement("stage").scrollIntoView({ block: "nearest" });
  };

  const details = { ...entry.details, optical_call: entry.details?.confirmed && entry.details.optical_call };
  for (const [name, options] of Object.entries({ ...ENUM_OPTIONS, piecemeal: YES_NO_OPTIONS })) {
    setOptions(elements[name], options);
    elements[name].selectedIndex = Math.max(options.findIndex(([value]) => value === String(details[name])), 0);
  }
  elements.size_mm.value = details.size_mm || "";
  elements.note.value = entry.note ?? "";

  const decision = entry.decision === "DECISION_UNSPECIFIED" ? "" : (entry.decision ?? "");
  setDecision(card, id ? decision : CONFIRMED, entry.merged_into);
  for (const button of card.querySelectorAll(".decision button")) {
    button.onclick = () => {
      setDecision(card, card.dataset.decision === button.value ? "" : button.value);
      card.dispatchEvent(new Event("input", { bubbles: true }));
    };
  }
  elements.merged_into.oninput = ({ target }) => setDecision(card, target.value ? MERGED : "", Number(target.value));
  return card;
}

/** Returns the card's LesionReview or MissedPolyp. Only a confirmed polyp has details. */
export function readCard({ dataset, elements }) {
  const entry = { note: elements.note.value };
  if (dataset.kind === "polyp" && dataset.decision === CONFIRMED) {
    entry.details = {
      ...Object.fromEntries(Object.keys(ENUM_OPTIONS).map((name) => [name, elements[name].value || undefined])),
      size_mm: elements.size_mm.valueAsNumber || undefined,
      confirmed: Boolean(elements.optical_call.value),
      piecemeal: readBoolean(elements.piecemeal) ?? undefined,
    };
  }
  if (!dataset.id) return { ...entry, time_ms: dataset.timeMs ? Number(dataset.timeMs) : undefined };
  return { id: Number(dataset.id), decision: dataset.decision || undefined, merged_into: Number(dataset.mergedInto), ...entry };
}
