// Calls version 1 of the HTTP API.

import { getElement } from "./elements.js";

const API_PREFIX = "api/v1/";
const readToken = () => getElement("token").value.trim();

/** Posts `[name, blob]` pairs as a form, without their file names. An error's message is displayable. */
export async function postForm(path, parts, signal) {
  const body = new FormData();
  for (const [name, blob] of parts) body.append(name, blob, name);
  const headers = readToken() ? { Authorization: `Bearer ${readToken()}` } : {};
  const response = await fetch(API_PREFIX + path, { method: "POST", body, headers, signal }).catch(() => {
    throw new Error(signal?.reason?.name === "TimeoutError" ? "The server isn't responding." : "The server can't be reached.");
  });
  if (response.ok) return response;
  const { text = `The server responded with status ${response.status}.` } = await response.json().catch(() => ({}));
  throw new Error(response.status === 401 ? `Enter a valid access token: ${text}` : text);
}

/** Yields the events of a response body in newline-delimited JSON. */
export async function* readEvents(response) {
  let partialLine = "";
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  while (true) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = value.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

/** Opens a WebSocket. Its request can't have headers, so the token is a subprotocol, in hexadecimal. */
export function openSocket(path) {
  const tokenHex = new TextEncoder().encode(readToken()).toHex();
  const url = new URL(API_PREFIX + path, location.href.replace(/^http/, "ws"));
  return new WebSocket(url, tokenHex ? ["endoserve", `bearer.${tokenHex}`] : ["endoserve"]);
}
