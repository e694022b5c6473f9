// Keeps reviews across a reload. They are in sessionStorage, so that they don't outlast the tab on a shared computer.

const KEY_PREFIX = "review ";

/** Returns a key for the study's content and findings. */
export const buildDraftKey = (study) => KEY_PREFIX + study.findings_id;

/** Returns `{ name, review, isSaved }`, or null. */
export const readDraft = (key) => JSON.parse(sessionStorage.getItem(key));

export const writeDraft = (key, draft) => sessionStorage.setItem(key, JSON.stringify(draft));

/** Returns the names of the examinations whose reviews have unsaved edits. */
export function listUnsavedNames() {
  const drafts = Object.keys(sessionStorage).filter((key) => key.startsWith(KEY_PREFIX)).map(readDraft);
  return [...new Set(drafts.filter(({ isSaved }) => !isSaved).map(({ name }) => name))];
}
