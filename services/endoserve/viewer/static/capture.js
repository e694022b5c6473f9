// Streams a capture device to the server, and shows a result only until its frame is STALE_AFTER_MS old.

import { openSocket } from "./api.js";
import { getElement } from "./elements.js";
import { formatTime } from "./format.js";
import { showFindings } from "./overlay.js";
import { addFrame } from "./player.js";
import { showConclusions } from "./results.js";

const STALE_AFTER_MS = 500;
const STOP_TIMEOUT_MS = 60_000;
const MAX_FRAMES_IN_FLIGHT = 2;
const MAX_HEIGHT_PX = 576; // no model has a larger input
const MIN_PLAYBACK_INTERVAL_MS = 200; // bounds the memory for playback; a frame with a detection is always kept

async function openDevice() {
  if (!navigator.mediaDevices) throw new Error("Capture requires https or localhost.");
  const select = getElement("device");
  const deviceId = select.value ? { exact: select.value } : undefined;
  const mediaStream = await navigator.mediaDevices.getUserMedia({ video: { deviceId, height: { ideal: 1080 } } });
  const openDeviceId = mediaStream.getVideoTracks()[0].getSettings().deviceId;
  const devices = (await navigator.mediaDevices.enumerateDevices()).filter(({ kind }) => kind === "videoinput");
  select.replaceChildren(...devices.map(({ label, deviceId }) => new Option(label, deviceId, false, deviceId === openDeviceId)));
  select.hidden = devices.length < 2;
  return mediaStream;
}

/** Captures until `stopSignal`, and resolves to `{ study, errorText }`. `signal` abandons the capture. */
export async function analyzeCapture(modality, stopSignal, signal) {
  const video = getElement("video");
  const mediaStream = await openDevice().catch((error) => error);
  if (mediaStream instanceof Error) return { errorText: `The capture device can't be opened: ${mediaStream.message}` };
  const [track] = mediaStream.getVideoTracks();
  if (signal.aborted || stopSignal.aborted) {
    track.stop();
    return {};
  }
  Object.assign(video, { srcObject: mediaStream, hidden: false, autoplay: true });
  showConclusions(() => ({ state: "pending", text: "capturing" }));
  showFindings(null);

  const socket = openSocket(`live?modality=${modality}`);
  const canvas = document.createElement("canvas");
  const { promise, resolve } = Promise.withResolvers();
  const startTimeMs = performance.now();
  const framesInFlight = []; // oldest first
  let [study, errorText, staleTimer, stopTimer, analyzedUntilMs] = [];
  let lastKeptMs = -Infinity;
  let isEncoding = false;
  let isStopping = false;

  async function sendFrame() {
    if (isStopping) return;
    video.requestVideoFrameCallback(sendFrame);
    if (socket.readyState !== WebSocket.OPEN || isEncoding || framesInFlight.length >= MAX_FRAMES_IN_FLIGHT) return;
    isEncoding = true;
    const captureTimeMs = performance.now();
    const scale = Math.min(1, MAX_HEIGHT_PX / video.videoHeight);
    canvas.width = Math.round(video.videoWidth * scale);
    canvas.height = Math.round(video.videoHeight * scale);
    canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
    const jpeg = await new Promise((resolveBlob) => canvas.toBlob(resolveBlob, "image/jpeg", 0.9));
    isEncoding = false;
    if (isStopping || !jpeg) return;
    framesInFlight.push({ captureTimeMs, jpeg });
    socket.send(new Blob([new Float64Array([captureTimeMs - startTimeMs]), jpeg]));
  }

  function stopCapture() {
    if (isStopping) return;
    isStopping = true;
    if (socket.readyState === WebSocket.OPEN) socket.send("stop");
    else socket.close();
    stopTimer = setTimeout(finishCapture, STOP_TIMEOUT_MS);
    clearTimeout(staleTimer);
    track.stop();
    video.hidden = true;
    showFindings(null);
  }

  function finishCapture() {
    stopCapture();
    clearTimeout(stopTimer);
    socket.onmessage = socket.onclose = signal.onabort = null;
    socket.close();
    if (study) return resolve({ study, errorText });
    const extent = analyzedUntilMs === undefined ? "Nothing was analysed." : `Analysed up to ${formatTime(analyzedUntilMs)}; nothing is being analysed now.`;
    if (!signal.aborted) showConclusions(() => ({ state: "indeterminate", text: analyzedUntilMs === undefined ? "not analysed" : "not finished" }));
    resolve({ errorText: `${errorText ?? "The connection to the server was lost."}\n${extent}` });
  }

  function handleFrame(event, { captureTimeMs, jpeg }) {
    analyzedUntilMs = event.time_ms;
    const { polyps, bleeding } = event.findings;
    if (polyps.length || bleeding?.detected || event.time_ms - lastKeptMs >= MIN_PLAYBACK_INTERVAL_MS) {
      lastKeptMs = event.time_ms;
      addFrame(event, event.is_outside_body ? null : jpeg, false);
    }
    const ageMs = performance.now() - captureTimeMs;
    if (isStopping || ageMs >= STALE_AFTER_MS) return;
    showFindings(event);
    clearTimeout(staleTimer);
    staleTimer = setTimeout(() => showFindings(null), STALE_AFTER_MS - ageMs);
  }

  socket.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    if (event.kind === "frame") handleFrame(event, framesInFlight.shift());
    if (event.kind === "dropped") framesInFlight.shift();
    if (event.kind === "study") study = event;
    if (event.kind === "error") errorText = event.text;
  };
  socket.onclose = signal.onabort = finishCapture;
  track.onended = stopSignal.onabort = stopCapture;
  video.requestVideoFrameCallback(sendFrame);
  return promise;
}
