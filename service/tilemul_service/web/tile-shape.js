// The control for the shape of a tile.

import { button, fill, h } from "./dom.js";

const USUAL = [
  [1, 1],
  [4, 4],
  [8, 8],
  [16, 16],
  [32, 32],
  [64, 64],
  [8, 128],
];
const TYPING_MS = 250;

/** Gives the first shape, as rows and columns, and reports each later one. */
export function installTileShape(element, onChange) {
  let [current, timer] = [[16, 16], null];
  const inputs = ["Tile rows", "Tile columns"].map((label) =>
    h("input", { type: "number", min: 1, max: 2 ** 40, required: true, "aria-label": label, oninput: typed }),
  );
  const buttons = USUAL.map((tile) => button(tile.join("×"), () => choose(tile)));

  function typed() {
    clearTimeout(timer);
    if (inputs.every((input) => input.validity.valid)) {
      timer = setTimeout(
        choose,
        TYPING_MS,
        inputs.map((input) => input.valueAsNumber),
      );
    }
  }

  function choose(tile) {
    clearTimeout(timer);
    inputs.forEach((input, axis) => input.valueAsNumber !== tile[axis] && (input.value = tile[axis]));
    buttons.forEach((each, at) => (each.ariaPressed = `${USUAL[at]}` === `${tile}`));
    if (`${tile}` !== `${current}`) onChange((current = tile));
  }

  fill(element, h("div.row", h("strong", "Tile"), inputs[0], "×", inputs[1]), h("div.row", buttons));
  choose(current);
  return current;
}
