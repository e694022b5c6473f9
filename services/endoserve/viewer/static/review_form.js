// Converts between the review form and a Review message. The form fires `input` after every edit.

import { YES_NO_OPTIONS, createElement, getElement, readBoolean, setOptions } from "./elements.js";
import { formatTime } from "./format.js";
import { MERGED, createCard, readCard } from "./lesion_card.js";
import { getFrameTimeMs } from "./player.js";

const HISTORY_LABELS = {
  complete_to_caecum: "Caecum reached",
  adequate_preparation: "Adequate preparation",
  complete_resection: "Complete resection, or no polyp to remove",
  baseline: "Baseline examination, not a follow-up",
  hereditary_syndrome: "Hereditary syndrome",
  inflammatory_bowel_disease: "Inflammatory bowel disease",
  personal_cancer_history: "Personal history of colorectal cancer",
  family_cancer_history: "Family history of colorectal cancer",
};
const TEXT_FIELDS = ["reference", "date", "reviewer"];
const ENTRY_FIELDS = { polyp: "polyps", bleeding: "bleeding_episodes" };
const form = getElement("review");
let study = null;
let caecumMs;

const listSightingCards = (kind) => [...form.querySelectorAll(`.card[data-kind="${kind}"]:not([data-id=""])`)];
const listMissedCards = () => [...getElement("missed-polyps").children];
const notifyEdit = () => form.dispatchEvent(new Event("input"));

/** Offers each card the other lesions of its kind. A merged sighting is no target, which prevents a cycle. */
function updateMergeOptions() {
  for (const kind of Object.keys(ENTRY_FIELDS)) {
    const cards = listSightingCards(kind);
    for (const card of cards) {
      const select = card.elements.merged_into;
      const isTarget = ({ dataset }) => dataset.decision !== MERGED || dataset.id === card.dataset.mergedInto;
      const listOptions = (targets) => [
        ["", card.dataset.decision === MERGED ? "Undo the merge" : "Same as…"],
        ...targets.map(({ dataset, ariaLabel }) => [dataset.id, `Same as ${ariaLabel.toLowerCase()}`]),
      ];
      // All options for every card would be quadratic, so they are added when the list is used.
      select.onfocus = select.onpointerdown = () => setOptions(select, listOptions(cards.filter((other) => other !== card && isTarget(other))));
      const target = card.dataset.decision === MERGED && cards.find(({ dataset }) => dataset.id === card.dataset.mergedInto);
      setOptions(select, listOptions(target ? [target] : []));
      select.value = target ? target.dataset.id : "";
      select.hidden = cards.length < 2;
      if (select === document.activeElement) select.onfocus();
    }
  }
}

/** Shows the missed polyps, numbered after the highest sighting id, merged or not, as in the report. */
function showMissedPolyps(entries) {
  const firstNumber = Math.max(0, ...study.summary.polyps.flatMap(({ id, merged_ids }) => [id, ...merged_ids])) + 1;
  const cards = entries.map((entry, index) => {
    const { time_ms } = entry;
    const text = time_ms === undefined ? "added by you" : `added by you at ${formatTime(time_ms)}`;
    const card = createCard({ kind: "polyp", label: `Polyp ${firstNumber + index}`, text, time_ms }, entry);
    card.querySelector(".remove").onclick = () => {
      showMissedPolyps(listMissedCards().toSpliced(index, 1).map(readCard));
      notifyEdit();
    };
    return card;
  });
  getElement("missed-polyps").replaceChildren(...cards);
}

function setCaecum(timeMs) {
  caecumMs = timeMs;
  getElement("clear-caecum").hidden = timeMs === undefined;
}

/** Fills the form with a study event's sightings and the answers of `review`. */
export function showReview(newStudy, review) {
  study = newStudy;
  const images = new Map(study.snapshot.best_frames.map(({ kind, id, image }) => [`${kind} ${id}`, image]));
  const createCards = (state) =>
    study.sightings
      .filter((sighting) => sighting.state === state)
      .map((sighting) => {
        const entry = review[ENTRY_FIELDS[sighting.kind]]?.find(({ id }) => id === sighting.id);
        return createCard({ ...sighting, image: images.get(`${sighting.kind} ${sighting.id}`) }, entry);
      });
  const briefCards = createCards("possible");
  getElement("lesions").replaceChildren(...createCards("present"));
  getElement("brief-lesions").replaceChildren(...briefCards);
  Object.assign(getElement("brief"), { hidden: !briefCards.length, open: briefCards.some(({ dataset }) => dataset.decision) });
  getElement("brief").querySelector("summary").textContent = `Brief detections, too short for an alert (${briefCards.length})`;
  showMissedPolyps(review.missed_polyps ?? []);
  updateMergeOptions();
  for (const name of TEXT_FIELDS) form.elements[name].value = review[name]?.trim() ?? "";
  for (const name of Object.keys(HISTORY_LABELS)) form.elements[name].value = review.history?.[name] ?? "";
  form.elements.guideline.value = review.guideline ?? "";
  setCaecum(review.caecum_ms);
  form.hidden = false;
}

/** Returns the form's answers as a Review message. */
export function readReview() {
  const readEntries = (kind) => listSightingCards(kind).map(readCard).filter(({ decision, note }) => decision || note);
  return {
    findings_id: study.findings_id,
    ...Object.fromEntries(TEXT_FIELDS.map((name) => [name, form.elements[name].value.toWellFormed()])),
    polyps: readEntries("polyp"),
    missed_polyps: listMissedCards().map(readCard),
    bleeding_episodes: readEntries("bleeding"),
    guideline: form.elements.guideline.value || undefined,
    history: Object.fromEntries(Object.keys(HISTORY_LABELS).map((name) => [name, readBoolean(form.elements[name]) ?? undefined])),
    caecum_ms: caecumMs,
  };
}

for (const [name, label] of Object.entries(HISTORY_LABELS)) {
  const select = createElement("select", { name });
  setOptions(select, YES_NO_OPTIONS);
  getElement("history").append(createElement("label", {}, label, select));
}
form.onsubmit = (event) => event.preventDefault();
form.addEventListener("input", ({ target }) => target.matches(".card, [name=merged_into]") && updateMergeOptions());
getElement("add-polyp").onclick = () => {
  showMissedPolyps([...listMissedCards().map(readCard), { time_ms: study.has_timestamps ? getFrameTimeMs() : undefined }]);
  listMissedCards().at(-1).elements.size_mm.focus();
  notifyEdit();
};
for (const [id, getTimeMs] of [["mark-caecum", getFrameTimeMs], ["clear-caecum", () => undefined]]) {
  getElement(id).onclick = () => {
    setCaecum(getTimeMs());
    notifyEdit();
  };
}
