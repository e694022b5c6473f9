// Shows the examination's conclusions and the progress of its analysis.

import { createElement, getElement } from "./elements.js";

export const FINDING_KINDS = ["polyp", "bleeding"];

/** Shows `getConclusion(kind)` for each kind. Only the server's conclusions may have the state "absent". */
export function showConclusions(getConclusion) {
  for (const kind of FINDING_KINDS) {
    const { state, text, machine_text } = getConclusion(kind);
    const element = getElement(`${kind}-result`);
    element.dataset.state = state;
    element.querySelector("strong").textContent = text;
    element.querySelector("small").textContent = machine_text && machine_text !== text ? `By the models: ${machine_text}` : "";
  }
}

/** Lists the inputs that were not analyzed. */
export function showOmissions(texts) {
  getElement("omissions").hidden = !texts.length;
  getElement("omissions").querySelector("ul").replaceChildren(...texts.map((text) => createElement("li", {}, text)));
}

/** Shows the progress bar, or hides it if `text` is empty. A null `fraction` is unknown. */
export function showProgress(text, fraction = null) {
  getElement("progress").hidden = !text;
  getElement("progress-text").textContent = text;
  if (fraction === null) getElement("progress-bar").removeAttribute("value");
  else getElement("progress-bar").value = fraction;
}
