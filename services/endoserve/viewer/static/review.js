// Sends each edit of the review to the server, shows the result, and saves the review and its report.

import { postForm } from "./api.js";
import { buildDraftKey, readDraft, writeDraft } from "./drafts.js";
import { createElement, getElement, showText } from "./elements.js";
import { insertFileNames } from "./format.js";
import { setPolypLabels } from "./overlay.js";
import { seekTo } from "./player.js";
import { showConclusions, showOmissions } from "./results.js";
import { readReview, showReview } from "./review_form.js";
import { showLanes } from "./timeline.js";

const REQUEST_TIMEOUT_MS = 60_000;
const form = getElement("review");
let session = null; // the open examination

const encodeJson = (value) => new Blob([JSON.stringify(value, null, 2)], { type: "application/json" });

function showInterval(text, details = []) {
  getElement("interval").querySelector("strong").textContent = text;
  getElement("interval").querySelector("span").textContent = details.filter(Boolean).join("\n");
}

function showResult(result) {
  const { conclusions, interval, times, suggested_caecum_ms, review } = result;
  showConclusions((kind) => conclusions[kind]);
  showOmissions(result.omissions.map((text) => insertFileNames(text, session.files)));
  showInterval(interval.text, [interval.rule, ...interval.caveats]);
  showLanes(result);
  const trackMerges = session.study.summary.polyps.flatMap(({ id, merged_ids }) => merged_ids.map((mergedId) => ({ id: mergedId, merged_into: id })));
  setPolypLabels([...session.study.sightings.filter(({ kind }) => kind === "polyp"), ...trackMerges, ...review.polyps]);
  showText("verification", result.verification);
  showText("review-error", "");
  const rows = times.map(([label, text]) => createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, text)));
  getElement("times").replaceChildren(...rows);
  Object.assign(getElement("view-caecum"), { hidden: suggested_caecum_ms === null, onclick: () => seekTo(suggested_caecum_ms) });
}

function postReview(path, snapshot, review) {
  return postForm(path, [["snapshot", snapshot], ["review", review]], AbortSignal.timeout(REQUEST_TIMEOUT_MS));
}

/** Shows the result of the form's answers. Edits made during a request are coalesced into the next one. */
async function refreshResult() {
  const current = session;
  current.isStale = true;
  showInterval("updating…");
  // An edit can add a polyp, so the clear color must not outlast it.
  for (const element of document.querySelectorAll('#results [data-state="absent"]')) element.dataset.state = "pending";
  if (current.isRefreshing) return;
  current.isRefreshing = true;
  let result;
  while (current.isStale && current === session) {
    current.isStale = false;
    result = await postReview("review", current.snapshotWithoutImages, encodeJson(readReview()))
      .then((response) => response.json())
      .catch((error) => error);
  }
  current.isRefreshing = false;
  if (current !== session) return;
  if (!(result instanceof Error)) return showResult(result);
  showText("review-error", `The review isn't applied: ${result.message}`);
  showInterval("no interval: the review isn't applied");
  showConclusions(() => ({ state: "indeterminate", text: "the review isn't applied" }));
}

function storeDraft(isSaved) {
  session.isSaved = isSaved;
  if (session.draftKey) writeDraft(session.draftKey, { name: session.name, review: readReview(), isSaved });
}

function handleEdit() {
  refreshResult();
  storeDraft(false);
}

/** Downloads the blob that `createBlob` makes of the review. */
async function saveFile(suffix, createBlob) {
  const current = session;
  const review = readReview();
  const stem = review.reference.trim() || current.name.replace(/\.\w+$/, "");
  try {
    const blob = await createBlob(encodeJson(review));
    if (current !== session) return;
    if (JSON.stringify(review) !== JSON.stringify(readReview())) throw new Error("The review changed meanwhile. Save it again.");
    const href = URL.createObjectURL(blob);
    createElement("a", { href, download: stem + suffix }).click();
    URL.revokeObjectURL(href);
    storeDraft(true);
  } catch (error) {
    if (current === session) showText("review-error", `Nothing was saved: ${error.message}`);
  }
}

async function loadReview(file) {
  const current = session;
  try {
    const { review } = await (await postReview("review", current.snapshotWithoutImages, file)).json();
    if (current !== session || !(current.isSaved || confirm("Replace your unsaved answers by this file's?"))) return;
    showReview(current.study, review);
    refreshResult();
    storeDraft(true);
  } catch (error) {
    if (current === session) showText("review-error", `${file.name} wasn't loaded: ${error.message}`);
  }
}

/** Opens the review of a study event, with the answers given earlier for the same files. Returns whether there were any. */
export function openReview(study, { name, files }) {
  const draftKey = files.length ? buildDraftKey(study) : null; // a capture can't be opened again
  const draft = draftKey && readDraft(draftKey);
  const { snapshot } = study;
  const bestFrames = snapshot.best_frames.map((bestFrame) => ({ ...bestFrame, image: undefined }));
  session = {
    study: { ...study, sightings: study.sightings.map((sighting) => ({ ...sighting, text: insertFileNames(sighting.text, files) })) },
    name,
    files,
    draftKey,
    isSaved: draft?.isSaved ?? Boolean(draftKey),
    snapshot: new Blob([JSON.stringify(snapshot)]),
    snapshotWithoutImages: new Blob([JSON.stringify({ ...snapshot, best_frames: bestFrames })]),
  };
  showReview(session.study, draft?.review ?? {});
  showResult(study.result);
  if (draft) refreshResult();
  return Boolean(draft);
}

/** Removes the open examination's review from the page. */
export function closeReview() {
  session = null;
  form.hidden = true;
  showOmissions([]);
  setPolypLabels([]);
}

export const hasUnsavedReview = () => Boolean(session && !session.isSaved);

form.addEventListener("input", ({ target }) => target.type !== "file" && handleEdit());
getElement("save-review").onclick = () => saveFile(".review.json", (review) => review);
getElement("save-report").onclick = () =>
  saveFile(".report.html", async (review) => (await postReview("report", session.snapshot, review)).blob());
getElement("review-file").onchange = ({ target }) => {
  if (target.files[0]) loadReview(target.files[0]);
  target.value = "";
};
