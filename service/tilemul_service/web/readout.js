// What one cell of a tile map holds, in words.

import { count, counted, percent, product, sizes } from "./text.js";

const range = (from, to) => (to - from > 1 ? `${count(from)}–${count(to - 1n)}` : count(from));

/** `rows` and `columns` are ranges of tiles in the map. Gives what is there, and where that is. */
export function readout({ shape, tiles: { tile, grid }, isCoarse }, rows, columns, nonzeros, nonzeroTiles) {
  const tiles = (rows[1] - rows[0]) * (columns[1] - columns[0]);
  const [down, across] = [rows, columns].map((ends) => ends.map(BigInt));
  const place = [...unravel(down[0], grid.slice(0, -1)), ...across.slice(0, Math.min(1, grid.length))];
  const noun = isCoarse ? `${sizes(tile)} block` : "tile";
  let what = nonzeros ? counted(nonzeros, "non-zero") : tiles > 1 ? "All zero" : "all zero";
  if (tiles > 1)
    what += nonzeros ? ` in ${count(nonzeroTiles)} of ${counted(tiles, noun)}` : `: ${counted(tiles, noun)}`;
  else if (nonzeros) what += `, ${percent(nonzeros / product(tile))} full`;
  if (tiles === 1) what = `${isCoarse ? "Block" : "Tile"} (${place.join(", ")}): ${what}`;

  const elements = (axis, [from, to]) => {
    const [step, size] = [tile.at(axis), shape.at(axis)].map(BigInt);
    return range(from * step, to * step < size ? to * step : size);
  };
  if (!product(shape) || !shape.length) return [what, ""];
  if (shape.length === 1) return [what, `elements ${elements(-1, across)}`];
  const last = unravel(down[1] - 1n, grid.slice(0, -1));
  const batches = [place, last].map((indices) => indices.slice(0, shape.length - 2));
  const batch = (indices) => `(${indices.map((index, axis) => index * BigInt(tile[axis])).join(", ")})`;
  const where =
    `${batches[0]}` === `${batches[1]}`
      ? `${shape.length > 2 ? `batch ${batch(batches[0])}, ` : ""}rows ${elements(-2, [place.at(-2), last.at(-1) + 1n])}`
      : `batches ${batches.map(batch).join(" to ")}`;
  return [what, `${where}, columns ${elements(-1, across)}`];
}

function unravel(index, grid) {
  const indices = [];
  for (const size of grid.map((each) => BigInt(each || 1)).reverse()) {
    indices.unshift(index % size);
    index /= size;
  }
  return indices;
}
