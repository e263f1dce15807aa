// Saving tensors to the user's disk.

import { NPY, NPZ, callForFile } from "./api.js";
import { button, h } from "./dom.js";
import { Task } from "./task.js";

const KEEP_MS = 60_000; // A browser may fetch the link some time after the click.

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_MS);
}

export async function download(source, signal, mediaType = NPZ, suffix = "npz") {
  // A stored tensor's zeros may be part of a pattern that its owner kept on purpose.
  const fields = { ...source.as("a"), stats: false, keep_zeros: Boolean(source.id) };
  save((await callForFile("convert", fields, mediaType, signal)).blob, `${source.stem}.${suffix}`);
}

/** A button for each kind of file that can hold the result, and one that opens it. */
export function resultActions(result, open) {
  const { format, shape } = result.description;
  const task = new Task();
  const kinds = [["npz", NPZ]];
  if (format === "dense") kinds.unshift(["npy", NPY]);
  if (shape.length === 2) kinds.push(["mtx", "text/x-matrix-market"]);
  const buttons = kinds.map(([suffix, mediaType]) =>
    button(`Download .${suffix}`, () =>
      // As it came, a file keeps the other arrays of the reply, such as a permutation.
      result.name.endsWith(`.${suffix}`)
        ? save(result.file, result.name)
        : task.run("Converting…", (signal) => download(result, signal, mediaType, suffix)),
    ),
  );
  return [
    h(
      "div.row",
      buttons,
      button("Open the result", () => open(result)),
    ),
    task.element,
  ];
}
