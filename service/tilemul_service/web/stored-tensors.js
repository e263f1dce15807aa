// The list of stored tensors.

import { request } from "./api.js";
import { button, byId, cells, fill, h, isAccepted } from "./dom.js";
import { download } from "./downloads.js";
import { Listing } from "./listing.js";
import { Source } from "./source.js";
import { percent, summary } from "./text.js";

export function storedTensors({ open }) {
  function row(tensor) {
    const source = new Source({ id: tensor.id });
    const actions = h(
      "div.row",
      button("Open", () => open(source)),
      button("Download", () => listing.act("Downloading…", (signal) => download(source, signal))),
      button("Delete", () => remove(tensor), { class: "danger" }),
    );
    return h(
      "tr",
      cells(h("code.id", tensor.id), summary(tensor), `${percent(tensor.sparsity, tensor.density)} zero`, actions),
    );
  }

  async function remove(tensor) {
    const dialog = byId("delete-dialog");
    fill(dialog.querySelector("code"), tensor.id, h("br"), summary(tensor));
    if (!(await isAccepted(dialog))) return;
    await listing.act("Deleting…", (signal) => request(`v1/tensors/${tensor.id}`, { method: "DELETE", signal }));
    listing.heading.focus();
    await listing.load();
  }

  const empty = "Nothing is stored. Opening a file here does not store it; “Store on the server” does.";
  const listing = new Listing("Stored tensors", "v1/tensors", ["Id", "Tensor", "Sparsity", ""], row, empty);
  return listing;
}
