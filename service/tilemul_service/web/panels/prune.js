// Pruning by magnitude, before and after.

import { Comparison } from "../comparison.js";
import { field, form, h } from "../dom.js";
import { Options } from "../options.js";
import { percent } from "../text.js";

const PATTERNS = ["tile", "element", "2:4", "1:4", "4:8"];

export function prunePanel(page) {
  const comparison = new Comparison(page, "prune", "pruned", conclude);
  const { pattern, sparsity, side } = page.schemas.of("prune");
  const options = new Options({ pattern: { ...pattern, enum: PATTERNS }, sparsity, side });
  const { controls, fields } = options;
  controls.pattern.value = "tile";
  const slider = h("input", { type: "range", min: 0, max: 1, step: 0.01 });
  slider.addEventListener("input", () => (controls.sparsity.value = slider.value));
  const sliderField = field("share to zero", slider);
  let pruned = null;

  /** A share that zeroes half of what is left, and so makes a difference to see. */
  function suggest() {
    const { density, tiles } = page.state.source.description;
    const kept = Number(((controls.pattern.value === "tile" ? tiles.density : density) / 2).toPrecision(1));
    controls.sparsity.value = Number((1 - kept).toFixed(12));
  }

  function update() {
    if (pruned !== page.state.source) suggest();
    pruned = page.state.source;
    slider.value = controls.sparsity.value;
    const isGrouped = controls.pattern.value.includes(":");
    fields.sparsity.hidden = sliderField.hidden = isGrouped;
    fields.side.hidden = !isGrouped;
    const { values } = options;
    delete values[isGrouped ? "sparsity" : "side"];
    return comparison.run("Pruning…", values);
  }

  const row = h(
    "div.row.fields",
    fields.pattern,
    sliderField,
    fields.sparsity,
    fields.side,
    h("button.primary", "Prune"),
  );
  controls.pattern.addEventListener("change", suggest);
  for (const control of [controls.pattern, controls.side, slider]) control.addEventListener("change", update);
  const { task } = comparison;
  return {
    title: "Prune",
    uses: ["source", "tile"],
    content: [form(update, row), task.element],
    update,
    clear: () => task.clear(),
  };
}

function conclude({ operands: { a }, result, analysis }) {
  const [before, after] = [a, result].map(({ sparsity, density }) => percent(sparsity, density));
  return [
    h("strong", `${percent(analysis.energy_kept)} of the sum of squares is kept. `),
    `Sparsity goes from ${before} to ${after}.`,
  ];
}
