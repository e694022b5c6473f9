// Sends files for analysis, and shows how far it has got.

import { postForm, readEvents } from "./api.js";
import { getElement } from "./elements.js";
import { addFrame } from "./player.js";
import { showConclusions, showProgress } from "./results.js";

const STALLED_AFTER_MS = 10_000;

/**
 * Resolves to `{ study, errorText }`. `study` is unset if the analysis didn't finish, and the page then says how far
 * it got. `signal` abandons the analysis for another one, after which the page is no longer updated.
 */
export async function analyzeFiles(files, modality, signal) {
  const cancellation = new AbortController();
  const detected = { polyp: false, bleeding: false };
  let [progress, study, errorText, stallTimer] = [];

  const describeProgress = () => {
    const percent = progress.fraction === null ? "" : ` (${Math.floor(100 * progress.fraction)}%)`;
    return `up to ${progress.text}${percent}`;
  };
  const showUnfinished = (state, text) =>
    showConclusions((kind) => ({ state, text: detected[kind] ? `${text}; something was detected` : text }));
  function showStall() {
    if (signal.aborted) return;
    const text = progress ? `The server has stalled. It analysed ${describeProgress()}.` : "Still sending, or the server has stalled. Nothing is analysed yet.";
    showProgress(text, progress?.fraction);
    showUnfinished("indeterminate", "not finished");
  }
  function showActivity() {
    showProgress(progress ? `Analysed ${describeProgress()}` : "Sending…", progress?.fraction);
    showUnfinished("pending", "analysing");
    clearTimeout(stallTimer);
    stallTimer = setTimeout(showStall, STALLED_AFTER_MS);
  }

  getElement("cancel").onclick = () => cancellation.abort();
  showActivity();
  try {
    const requestSignal = AbortSignal.any([signal, cancellation.signal]);
    const response = await postForm(`examination?modality=${modality}`, files.map((file) => ["file", file]), requestSignal);
    for await (const event of readEvents(response)) {
      if (requestSignal.aborted) break;
      if (event.kind === "study") study = event;
      if (event.kind === "error") errorText = event.text;
      if (event.kind !== "frame") continue;
      progress = event.progress;
      detected.polyp ||= event.findings.polyps.length > 0;
      detected.bleeding ||= event.findings.bleeding?.detected;
      addFrame(event, event.image ? new Blob([Uint8Array.fromBase64(event.image)]) : null, true);
      showActivity();
    }
  } catch (error) {
    errorText = error.message;
  }
  clearTimeout(stallTimer);
  if (signal.aborted) return {};
  showProgress("");
  if (study) return { study, errorText };

  showUnfinished("indeterminate", progress ? "not finished" : "not analysed");
  const cause = cancellation.signal.aborted ? "The analysis was cancelled." : (errorText ?? "The connection to the server was lost.");
  return { errorText: `${cause}\n${progress ? `Analysed ${describeProgress()}; the rest was not analysed.` : "Nothing was analysed."}` };
}
