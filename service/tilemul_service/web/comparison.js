// An operation on the open tensor, shown as tile maps before and after.

import { NPZ, callForFile } from "./api.js";
import { details, h } from "./dom.js";
import { resultActions } from "./downloads.js";
import { sameCall } from "./same-call.js";
import { Source } from "./source.js";
import { Task } from "./task.js";
import { counted, percent } from "./text.js";
import { countTiles } from "./tile-counts.js";
import { TileMap } from "./tile-map.js";

export class Comparison {
  task = new Task();
  #maps = { Before: new TileMap("Before"), After: new TileMap("After") };

  /** `conclude` gives a sentence from the report. `participle`, such as "pruned", goes into the result's name. */
  constructor({ state, open }, operation, participle, conclude) {
    Object.assign(this, { state, open, operation, participle, conclude });
  }

  run(label, values) {
    const { source, tile } = this.state;
    const options = { ...values, tile: tile.join("x") };
    return this.task.run(label, async (signal) => {
      const { blob, report } = await callForFile(this.operation, { ...source.as("a"), ...options }, NPZ, signal);
      const file = new File([blob], `${source.stem}-${this.participle}.npz`);
      const result = new Source({ file, isMade: true, description: report.result });
      const [before, after] = await Promise.all([source, result].map((each) => countTiles(each, tile, signal)));
      signal.throwIfAborted();
      const fullest = Math.max(before.counts.fullest, after.counts.fullest); // One scale of colours for both.
      return [
        h("p.verdict", this.conclude(report)),
        h("div.pair", this.#side("Before", before, fullest), this.#side("After", after, fullest)),
        resultActions(result, this.open),
        details(
          "The same call, in curl and Python",
          sameCall(this.operation, { ...source.asGiven("a"), ...options }, [source]),
        ),
      ];
    });
  }

  #side(
    title,
    {
      report: {
        operands: { a },
        analysis,
      },
      counts,
    },
    fullest,
  ) {
    const facts = `${counted(a.tiles.nonzero, "non-zero tile")}, ${percent(analysis.fill)} full`;
    return h(
      "div.stack",
      h("div.row", h("h3", title), h("span.muted", facts)),
      this.#maps[title].showing({ ...counts, fullest }),
    );
  }
}
