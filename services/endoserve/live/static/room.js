// Draws the messages of /api/display. Without a recent message, the page shows "Not analysed".

const MESSAGE_TIMEOUT_MS = 1000;
const RECONNECT_TIMEOUT_MS = 5000;
const RETRY_DELAY_MS = 500;

const getElement = (id) => document.getElementById(id);
const canvas = getElement("picture");
const audio = new AudioContext();
let socket, messageTimer, reconnectTimer;
let alertCount = null;

function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

function connect() {
  if (socket) {
    socket.onmessage = socket.onclose = null;
    socket.close();
  }
  // A page cannot set headers on a WebSocket, so the token is a subprotocol, in hex.
  const bytes = new TextEncoder().encode(sessionStorage.getItem("token") ?? "");
  const hex = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  const url = new URL("api/display", location.href.replace(/^http/, "ws"));
  socket = new WebSocket(url, hex ? ["endoserve", `bearer.${hex}`] : ["endoserve"]);
  socket.onopen = () => sendCommand("next");
  socket.onmessage = (event) => handleMessage(JSON.parse(event.data), event.target);
  socket.onclose = () => {
    if (getElement("login").hidden) showDisconnection();
    scheduleReconnect(RETRY_DELAY_MS);
  };
  scheduleReconnect(RECONNECT_TIMEOUT_MS);
}

function scheduleReconnect(delayMs) {
  clearTimeout(reconnectTimer);
  reconnectTimer = setTimeout(connect, delayMs);
}

function sendCommand(command) {
  if (socket.readyState === WebSocket.OPEN) socket.send(command);
}

async function handleMessage(message, sender) {
  getElement("login").hidden = !message.unauthenticated;
  if (message.unauthenticated) {
    const hasToken = sessionStorage.getItem("token");
    return showFault(hasToken ? `No access: ${message.unauthenticated}` : "Sign in to see the video");
  }
  const image = message.picture && (await decodeImage(message.picture.jpeg));
  if (sender !== socket || sender.readyState !== WebSocket.OPEN) return;
  if ("picture" in message || message.state === "fault") drawPicture(image, message.picture?.outlines);
  showStatus(message);
  if (alertCount !== null && message.alertCount > alertCount) playTones([880, 1320]);
  alertCount = message.alertCount;
  clearTimeout(messageTimer);
  messageTimer = setTimeout(showDisconnection, MESSAGE_TIMEOUT_MS);
  scheduleReconnect(RECONNECT_TIMEOUT_MS);
  sendCommand("next");
}

async function decodeImage(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return createImageBitmap(new Blob([bytes], { type: "image/jpeg" }));
}

function showDisconnection() {
  showFault("The display has lost its connection");
}

function showFault(detail) {
  clearTimeout(messageTimer);
  drawPicture(null);
  showStatus({ state: "fault", headline: "Not analysed", detail });
}

function showStatus({ state, headline, detail, examination, warning, lastReport, intendedUse }) {
  const wasExamining = !getElement("examination").hidden;
  if (state === "fault" && document.body.dataset.state !== "fault" && wasExamining) {
    playTones([330, 220]);
  }
  document.body.dataset.state = state;
  setText("headline", headline);
  setText("notice", headline);
  setText("detail", detail);
  setText("warning", warning ?? "");
  setText("last-report", lastReport && !examination ? `Last report: ${lastReport}` : "");
  if (intendedUse) setText("intended-use", intendedUse);
  getElement("examination").hidden = !examination;
  if (!examination) return;
  setText("elapsed", examination.elapsed);
  setText("withdrawal", examination.withdrawal || "not started");
  setText("polyp-count", String(examination.polypCount));
  setText("confirm-caecum", `Confirm the caecum at ${examination.suggestedCaecum}`);
  getElement("confirm-caecum").hidden = !examination.suggestedCaecum;
}

function drawPicture(image, outlines = []) {
  const labels = outlines.filter(({ label }) => label);
  getElement("labels").replaceChildren(
    ...labels.map(({ label }) => Object.assign(document.createElement("li"), { textContent: label })),
  );
  // Setting the size also clears the canvas.
  canvas.width = canvas.clientWidth;
  canvas.height = canvas.clientHeight;
  if (!image) return;
  const context = canvas.getContext("2d");
  const scale = Math.min(canvas.width / image.width, canvas.height / image.height);
  const left = (canvas.width - scale * image.width) / 2;
  const top = (canvas.height - scale * image.height) / 2;
  context.setTransform(scale, 0, 0, scale, left, top);
  context.drawImage(image, 0, 0);
  const lineWidth = image.height / 200;
  image.close();
  const style = getComputedStyle(document.documentElement);
  context.lineJoin = "round";
  context.font = `bold ${8 * lineWidth}px sans-serif`;
  for (const { points, kind, alert, number } of outlines) {
    context.fillStyle = context.strokeStyle = style.getPropertyValue(`--${kind}`);
    context.lineWidth = alert ? lineWidth : lineWidth / 2;
    context.setLineDash(alert ? [] : [2 * lineWidth, 2 * lineWidth]);
    context.beginPath();
    for (const [x, y] of points) context.lineTo(x, y);
    context.closePath();
    context.stroke();
    if (!number || !points.length) continue;
    const [x, y] = points.reduce((highest, point) => (point[1] < highest[1] ? point : highest));
    context.fillText(number, x, Math.max(y - 2 * lineWidth, 8 * lineWidth));
  }
}

function playTones(frequenciesHz) {
  if (audio.state !== "running") return; // the tones would otherwise play when it resumes
  for (const [index, frequency] of frequenciesHz.entries()) {
    const startS = audio.currentTime + 0.12 * index;
    const oscillator = new OscillatorNode(audio, { frequency });
    const volume = new GainNode(audio);
    volume.gain.setValueAtTime(0.3, startS).exponentialRampToValueAtTime(0.001, startS + 0.3);
    oscillator.connect(volume).connect(audio.destination);
    oscillator.start(startS);
    oscillator.stop(startS + 0.3);
  }
}

// A browser plays no sound until the user interacts with the page.
audio.onstatechange = () => (getElement("enable-sound").hidden = audio.state === "running");
audio.onstatechange();
addEventListener("click", () => audio.resume());
addEventListener("keydown", (event) => {
  audio.resume();
  const isPlainKey = !(event.ctrlKey || event.metaKey || event.altKey || event.repeat);
  if (isPlainKey && event.key.toLowerCase() === "c") sendCommand("mark-caecum");
});
getElement("full-screen").onclick = () => document.documentElement.requestFullscreen();
for (const command of ["mark-caecum", "confirm-caecum"]) {
  getElement(command).onclick = () => sendCommand(command);
}
getElement("end-examination").onclick = () => getElement("end-dialog").showModal();
getElement("end-dialog").onsubmit = (event) => {
  if (event.submitter.value === "end") sendCommand("end-examination");
};
getElement("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", getElement("token").value.trim());
  connect();
};
connect();
