// Collects the files of one examination from a file input or a drop.

// Any other file is sent, so that the server reports one that it can't read.
const IGNORED_NAME_PATTERN = /^\._|^\.DS_Store$|\.overlay\.|\.(txt|md|csv|json|xml|html?|pdf|docx?|xlsx?|rtf|log|ini|inf|db|exe)$/i;
const collator = new Intl.Collator("en", { numeric: true });

/** Returns `{ name, files, ignoredNames }`, with the files in natural order. */
function buildSelection(entries, directoryName) {
  const allFiles = entries.sort((a, b) => collator.compare(a.path, b.path)).map(({ file }) => file);
  const isIgnored = ({ name }) => allFiles.length > 1 && IGNORED_NAME_PATTERN.test(name);
  const files = allFiles.filter((file) => !isIgnored(file));
  const ignoredNames = allFiles.filter(isIgnored).map(({ name }) => name).filter((name) => !name.startsWith("."));
  const firstName = files[0]?.name ?? "";
  const name = directoryName || (files.length > 1 ? `${firstName} and ${files.length - 1} more` : firstName);
  return { name, files, ignoredNames };
}

/** Returns the selection of a file input, and clears the input so that it accepts the same files again. */
export function readFileInput(input) {
  const entries = [...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
  input.value = "";
  return buildSelection(entries, entries[0]?.file.webkitRelativePath.split("/")[0]);
}

async function listFiles(entry) {
  if (entry.isFile) return [{ file: await new Promise((...callbacks) => entry.file(...callbacks)), path: entry.fullPath }];
  const reader = entry.createReader();
  const files = [];
  while (true) {
    const children = await new Promise((...callbacks) => reader.readEntries(...callbacks)); // at most 100 a call
    if (!children.length) return files;
    for (const child of children) files.push(...(await listFiles(child)));
  }
}

/** Resolves to the selection of a drop event, which may include directories. */
export async function readDrop({ items }) {
  const roots = [...items].filter(({ kind }) => kind === "file").map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const lists = roots.map(({ entry, file }) => (entry?.isDirectory ? listFiles(entry) : [{ file, path: `/${file.name}` }]));
  const isOneDirectory = roots.length === 1 && roots[0].entry?.isDirectory;
  return buildSelection((await Promise.all(lists)).flat(), isOneDirectory ? roots[0].entry.name : "");
}
