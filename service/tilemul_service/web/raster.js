// The visible part of a grid of tiles, in cells. The cost follows the non-zero tiles and the picture, never the grid.

const MIN_CELL_PIXELS = 1.5;
const MAX_CELL_PIXELS = 56;
const MAX_ZOOM = 2 ** 32; // Keeps a cell far wider than the rounding of a coordinate.

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** One axis of a view: `tiles` in all, of which `span` from `start` are shown across `pixels`. */
export class Axis {
  constructor(tiles, pixels, zoom, centre) {
    this.maxZoom = clamp((tiles * MAX_CELL_PIXELS) / pixels, 1, MAX_ZOOM);
    this.span = tiles / Math.min(zoom, this.maxZoom);
    this.start = clamp(centre * tiles - this.span / 2, 0, tiles - this.span);
    this.centre = (this.start + this.span / 2) / tiles;
    this.tiles = tiles;
    this.pixels = pixels;
    // Cells hold a power of two of tiles, so that they keep their contents while the view moves.
    this.step = 2 ** Math.max(0, Math.ceil(Math.log2((this.span * MIN_CELL_PIXELS) / pixels)));
    this.first = Math.floor(this.start / this.step);
    this.cells = Math.ceil(Math.min(this.start + this.span, tiles) / this.step) - this.first;
    this.cellPixels = (this.step * pixels) / this.span;
  }

  tileAt(pixel) {
    return this.start + (pixel / this.pixels) * this.span;
  }

  cellOf(tile) {
    return clamp(Math.floor(tile / this.step) - this.first, 0, this.cells - 1);
  }

  pixelOf(cell) {
    return (((this.first + cell) * this.step - this.start) * this.pixels) / this.span;
  }

  /** The cell's first tile, and the one after its last. */
  tilesOf(cell) {
    return [(this.first + cell) * this.step, Math.min((this.first + cell + 1) * this.step, this.tiles)];
  }
}

/** Each visible cell's non-zeros and non-zero tiles, row by row. */
export function rasterise({ rows, columns, nonzeros, fullest }, down, across) {
  const sums = new Float64Array(down.cells * across.cells);
  const tiles = new Uint32Array(sums.length);
  let most = fullest;
  for (let at = firstAtLeast(rows, down.first * down.step); at < rows.length; at++) {
    const row = Math.floor(rows[at] / down.step) - down.first;
    const column = Math.floor(columns[at] / across.step) - across.first;
    if (row >= down.cells) break;
    if (column < 0 || column >= across.cells) continue;
    const cell = row * across.cells + column;
    most = Math.max(most, (sums[cell] += nonzeros[at]));
    tiles[cell]++;
  }
  return { sums, tiles, most };
}

function firstAtLeast(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}
