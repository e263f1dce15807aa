// The non-zero tiles of a tensor, as a matrix: the last dimension runs across, and all others run down.

import { SAFETENSORS, call, callForFile } from "./api.js";
import { readFile } from "./safetensors.js";
import { product } from "./text.js";

const MAX_TILES = 2 ** 21; // About as many as can be binned within a frame or two.

/** Gives the report for `tile`, and the counts. Where they would be too many, those are for a larger tile. */
export async function countTiles(source, tile, signal) {
  const { shape, nnz } = source.description;
  const fields = (sizes) => ({ ...source.as("a"), tile: sizes.join("x") });
  const total = (sizes) =>
    product(shape.map((size, at) => Math.ceil(Number(size) / (sizes.at(at - shape.length) ?? 1))));
  let [report, drawn] = [null, tile];
  if (Math.min(Number(nnz ?? Infinity), total(tile)) > MAX_TILES) {
    ({ report } = await call("tiles", { ...fields(tile), output: "none" }, signal));
    if (report.operands.a.tiles.nonzero > MAX_TILES) {
      drawn = report.operands.a.tiles.tile.map(Number);
      while (total(drawn) > MAX_TILES) drawn = doubled(drawn, shape);
    }
  }
  const file = await readFile((await callForFile("tiles", fields(drawn), SAFETENSORS, signal)).blob);
  return { report: report ?? file.report, counts: { ...(await asMatrix(file)), isCoarse: drawn !== tile } };
}

/** Within each matrix while there is room, and then across batches. */
function doubled(tile, shape) {
  const open = tile.map((_, axis) => axis).filter((axis) => tile[axis] < shape[axis]);
  return tile.map((size, axis) => (open.slice(-2).includes(axis) ? 2 * size : size));
}

async function asMatrix(file) {
  const { shape, tiles } = file.report.operands.a;
  const grid = tiles.grid.map(Number);
  const [coords, values] = shape.length ? await Promise.all([file.array("coords"), file.array("data")]) : [[], []];
  const length = tiles.nonzero;
  const [rows, columns, nonzeros] = [0, 0, 0].map(() => new Float64Array(length));
  for (let at = 0; at < length; at++) {
    for (let axis = 0; axis < grid.length - 1; axis++)
      rows[at] = rows[at] * grid[axis] + Number(coords[axis * length + at]);
    columns[at] = Number(coords[(grid.length - 1) * length + at] ?? 0);
    nonzeros[at] = Number(values[at] ?? 1);
  }
  const flat = (sizes) => [product(sizes.slice(0, -1)) || 1, product(sizes.slice(-1)) || 1];
  const fullest = nonzeros.reduce((most, each) => Math.max(most, each), 0);
  return { rows, columns, nonzeros, fullest, size: flat(grid), elements: flat(shape), shape, tiles };
}
