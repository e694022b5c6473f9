// Formats the few texts that the server does not provide.

/** Returns M:SS.s, or H:MM:SS.s from one hour, as the reports do. */
export function formatTime(timeMs) {
  const tenths = Math.round(timeMs / 100);
  const [hours, minutes] = [Math.floor(tenths / 36000), Math.floor(tenths / 600) % 60];
  const seconds = ((tenths % 600) / 10).toFixed(1).padStart(4, "0");
  return `${hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes}:${seconds}`;
}

/** Replaces each "file 3" by its name. The server knows only positions, since a name may identify a patient. */
export const insertFileNames = (text, files) => text.replace(/\bfile (\d+)\b/g, (match, number) => files[number - 1]?.name ?? match);
