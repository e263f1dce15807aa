// Drawing a raster of cells, in the style sheet's colours.

import { brief } from "./text.js";

const LINES_FROM_PIXELS = 7;
const NUMBERS_FROM_PIXELS = 30;
const SHADES = 64;

function palette(style) {
  const [zero, ...stops] = ["--zero", "--low", "--middle", "--high"].map((name) =>
    style
      .getPropertyValue(name)
      .match(/\w\w/g)
      .map((digits) => parseInt(digits, 16)),
  );
  const ramp = Array.from({ length: SHADES }, (_, shade) => {
    const place = (2 * shade) / (SHADES - 1);
    const stop = Math.min(1, Math.floor(place));
    return stops[stop].map((from, channel) => from + (stops[stop + 1][channel] - from) * (place - stop));
  });
  return [zero, ...ramp];
}

/** Gives a picture of the canvas's size, over which a cursor can be drawn without painting it all again. */
export function paint(canvas, { sums, most }, down, across) {
  const style = getComputedStyle(canvas);
  const colours = palette(style);
  const packed = new Uint32Array(Uint8ClampedArray.from(colours.flatMap((colour) => [...colour, 255])).buffer);
  // A few crowded cells would otherwise leave all the rest in the faintest shade.
  const scale = down.step * across.step > 1 ? Math.log1p : (sum) => sum;
  const shadeOf = (sum) => (sum ? Math.ceil((SHADES * scale(sum)) / scale(most)) : 0);
  const image = new ImageData(across.cells, down.cells);
  const pixels = new Uint32Array(image.data.buffer);
  for (let cell = 0; cell < sums.length; cell++) pixels[cell] = packed[shadeOf(sums[cell])];
  const small = new OffscreenCanvas(image.width, image.height);
  small.getContext("2d").putImageData(image, 0, 0);

  const picture = new OffscreenCanvas(canvas.width, canvas.height);
  const pen = picture.getContext("2d");
  pen.scale(canvas.width / across.pixels, canvas.height / down.pixels);
  pen.imageSmoothingEnabled = false;
  const [left, top] = [across.pixelOf(0), down.pixelOf(0)];
  pen.drawImage(small, left, top, across.pixelOf(across.cells) - left, down.pixelOf(down.cells) - top);

  const room = Math.min(down.cellPixels, across.cellPixels);
  if (room >= LINES_FROM_PIXELS) {
    pen.fillStyle = style.getPropertyValue("--card");
    for (let x = 1; x < across.cells; x++) pen.fillRect(Math.round(across.pixelOf(x)), 0, 1, down.pixels);
    for (let y = 1; y < down.cells; y++) pen.fillRect(0, Math.round(down.pixelOf(y)), across.pixels, 1);
  }
  if (room >= NUMBERS_FROM_PIXELS) {
    Object.assign(pen, { font: `12px ${style.fontFamily}`, textAlign: "center", textBaseline: "middle" });
    sums.forEach((sum, cell) => {
      if (!sum) return;
      const [red, green, blue] = colours[shadeOf(sum)];
      pen.fillStyle = 0.3 * red + 0.6 * green + 0.1 * blue > 140 ? "#000" : "#fff";
      const [x, y] = [cell % across.cells, Math.floor(cell / across.cells)];
      pen.fillText(brief(sum), across.pixelOf(x + 0.5), down.pixelOf(y + 0.5));
    });
  }
  return picture;
}

export function show(canvas, picture, cursor, down, across) {
  const pen = canvas.getContext("2d");
  pen.drawImage(picture, 0, 0);
  if (!cursor) return;
  const ratio = canvas.width / across.pixels;
  const box = [across.pixelOf(cursor[1]) - 1, down.pixelOf(cursor[0]) - 1, across.cellPixels + 2, down.cellPixels + 2];
  Object.assign(pen, { strokeStyle: "#ff7a1a", lineWidth: 2 * ratio });
  pen.strokeRect(...box.map((length) => length * ratio));
}
