// The tile map and its statistics.

import { figures, fillHistogram } from "../charts.js";
import { h } from "../dom.js";
import { Task } from "../task.js";
import { count, counted, figure, percent, sizes } from "../text.js";
import { countTiles } from "../tile-counts.js";
import { TileMap } from "../tile-map.js";

export function tilesPanel() {
  const [task, map] = [new Task(), new TileMap("Tile map")];
  const update = ({ source, tile }) =>
    task.run("Counting tiles…", async (signal) => {
      const { report, counts } = await countTiles(source, tile, signal);
      signal.throwIfAborted();
      return h("div.beside", map.showing(counts), h("div.stack", statistics(report)));
    });
  return { title: "Tiles", uses: ["source", "tile"], content: task.element, update, clear: () => task.clear() };
}

function statistics({ operands: { a }, analysis }) {
  const { tiles } = a;
  return [
    figures(
      [
        "Tile sparsity",
        percent(tiles.sparsity, tiles.density),
        `${count(tiles.zero)} of ${counted(tiles.total, "tile")}`,
      ],
      ["Tile density", percent(tiles.density, tiles.sparsity), `${counted(tiles.nonzero, "tile")} to visit`],
      ["Sparsity", percent(a.sparsity, a.density), "of the elements"],
      ["Density", percent(a.density, a.sparsity), counted(a.nnz, "non-zero")],
      ["Fill", percent(analysis.fill), "of the non-zero tiles"],
      ["Padding", percent(analysis.padding_ratio), `to ${sizes(analysis.padded_shape)}`],
    ),
    fillHistogram(analysis.fill_histogram),
    tiles.nonzero > 0 &&
      h(
        "p.muted",
        `Scattered evenly, these non-zeros would leave ${percent(+analysis.random_sparsity.toFixed(8))} of the tiles zero. `,
        `The busiest row of tiles has ${figure(analysis.imbalance)} times the mean work.`,
      ),
  ];
}
