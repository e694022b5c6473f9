// DOM access. Text is assigned only through textContent, and is never parsed as HTML.

export const getElement = (id) => document.getElementById(id);

/** Creates an HTML element with `properties`. A string in `children` becomes a text node. */
export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Shows `text` in an element, or hides the element if `text` is empty. */
export function showText(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

/** Replaces the options of `select` by `[value, label]` pairs, and keeps its value if that remains. */
export function setOptions(select, pairs) {
  const selectedValue = select.value;
  select.replaceChildren(...pairs.map(([value, label]) => new Option(label, value, false, value === selectedValue)));
}

export const YES_NO_OPTIONS = [["", ""], ["true", "yes"], ["false", "no"]];

/** Returns the value of a select with YES_NO_OPTIONS, or null if it is unanswered. */
export const readBoolean = (select) => (select.value ? select.value === "true" : null);
