// The page's entry point. It has one examination open at a time.

import { analyzeCapture } from "./capture.js";
import { listUnsavedNames } from "./drafts.js";
import { getElement, showText } from "./elements.js";
import { readDrop, readFileInput } from "./files.js";
import { enablePlayback, resetPlayer } from "./player.js";
import { showConclusions, showProgress } from "./results.js";
import { closeReview, hasUnsavedReview, openReview } from "./review.js";
import { analyzeFiles } from "./upload.js";

const modalitySelect = getElement("modality");
let analysisController = new AbortController();
let captureController = null; // set during a capture
let selection = { name: "", files: [], ignoredNames: [] };
let modality = modalitySelect.value; // of the open examination

const showNotAnalyzed = () => showConclusions(() => ({ state: "indeterminate", text: "not analysed" }));

function confirmClose() {
  if (captureController) return confirm("Discard the capture in progress?");
  return !hasUnsavedReview() || confirm(`The review of ${selection.name} isn't saved. Close it anyway?`);
}

function setCaptureController(controller) {
  captureController = controller;
  modalitySelect.disabled = Boolean(controller);
  getElement("capture").textContent = controller ? "Stop capture" : "Start capture";
}

/** Replaces the open examination. `analyze(signal)` resolves to `{ study, errorText }`. */
async function openExamination(newSelection, analyze, newCaptureController = null) {
  analysisController.abort();
  analysisController = new AbortController();
  const { signal } = analysisController;
  [selection, modality] = [newSelection, modalitySelect.value];
  setCaptureController(newCaptureController);
  closeReview();
  resetPlayer(selection.files);
  showNotAnalyzed();
  showProgress("");
  showText("error", "");
  showText("name", selection.name);
  const ignoredText = selection.ignoredNames.length ? `Not opened: ${selection.ignoredNames.join(", ")}.` : "";
  showText("notice", ignoredText);

  const { study, errorText = "" } = await analyze(signal);
  if (signal.aborted) return;
  setCaptureController(null);
  showText("error", errorText);
  enablePlayback(study);
  if (study && openReview(study, selection)) showText("notice", `Your earlier answers are restored. ${ignoredText}`);
}

/** Analyzes a selection, unless the user keeps the open examination. Returns whether it does. */
function openFiles(newSelection) {
  if (!newSelection.files.length) showText("error", "There is no image or recording in what you chose.");
  if (!newSelection.files.length || !confirmClose()) return false;
  openExamination(newSelection, (signal) => analyzeFiles(newSelection.files, modality, signal));
  return true;
}

getElement("files").onchange = getElement("directory").onchange = ({ target }) => openFiles(readFileInput(target));
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  readDrop(event.dataTransfer).then(openFiles, () => showText("error", "The dropped files can't be read."));
};
modalitySelect.onchange = () => {
  if (selection.files.length && !openFiles(selection)) modalitySelect.value = modality;
};
getElement("capture").onclick = () => {
  if (captureController) return captureController.abort();
  if (!confirmClose()) return;
  const controller = new AbortController();
  const name = `Live ${modalitySelect.value}, ${new Date().toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`;
  openExamination({ name, files: [], ignoredNames: [] }, (signal) => analyzeCapture(modality, controller.signal, signal), controller);
};
window.onbeforeunload = (event) => {
  if (captureController || hasUnsavedReview()) event.preventDefault();
};

showNotAnalyzed();
const unsavedNames = listUnsavedNames();
if (unsavedNames.length) showText("notice", `Unsaved review: ${unsavedNames.join(", ")}. Open the same files to continue it.`);
