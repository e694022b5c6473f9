// Positions an outline's label. A rectangle is { x, y, width, height } in CSS pixels.

const GAP_PX = 4;
const clamp = (value, min, max) => Math.max(min, Math.min(value, max));

function computeOverlap(a, b) {
  const width = Math.min(a.x + a.width, b.x + b.width) - Math.max(a.x, b.x);
  const height = Math.min(a.y + a.height, b.y + b.height) - Math.max(a.y, b.y);
  return Math.max(width, 0) * Math.max(height, 0);
}

/**
 * Returns the first of `labels` ({ text, width, height }) that fits beside `box`, inside `bounds` and off every
 * rectangle in `obstacles`, with its position. If none does, it returns the one that covers the least.
 */
export function positionLabel(labels, box, bounds, obstacles) {
  const candidates = labels.flatMap((label) => {
    const [left, right] = [box.x - label.width - GAP_PX, box.x + box.width + GAP_PX];
    const [above, below] = [box.y - label.height - GAP_PX, box.y + box.height + GAP_PX];
    return [[box.x, above], [box.x, below], [right, box.y], [left, box.y], [left, above], [right, below]].map(([x, y]) => ({
      ...label,
      x: clamp(x, bounds.x, bounds.x + bounds.width - label.width),
      y: clamp(y, bounds.y, bounds.y + bounds.height - label.height),
    }));
  });
  const overlaps = candidates.map((candidate) =>
    candidate.width > bounds.width ? Infinity : obstacles.reduce((sum, obstacle) => sum + computeOverlap(candidate, obstacle), 0),
  );
  return candidates[overlaps.indexOf(Math.min(...overlaps))];
}
