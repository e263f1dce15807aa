// Starts the page and joins its parts.

import { json } from "./api.js";
import { button, byId, fill, h } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { offerToForget } from "./key.js";
import { Schemas } from "./options.js";
import { advicePanel } from "./panels/advice.js";
import { prunePanel } from "./panels/prune.js";
import { reorderPanel } from "./panels/reorder.js";
import { expressionPanel, productPanel } from "./panels/run.js";
import { storePanel } from "./panels/store.js";
import { tilesPanel } from "./panels/tiles.js";
import { SourceCard } from "./source-card.js";
import { Source } from "./source.js";
import { Tabs } from "./tabs.js";
import { counted } from "./text.js";
import { installTileShape } from "./tile-shape.js";

const PANELS = [tilesPanel, advicePanel, reorderPanel, prunePanel, productPanel, expressionPanel, storePanel];

/** Gives the function that opens a tensor. */
function assemble(schemas) {
  const change = (parts) => {
    Object.assign(state, parts);
    tabs.refresh();
  };
  const state = { source: null, tile: installTileShape(byId("tile-shape"), (tile) => change({ tile })) };
  const card = new SourceCard(schemas, (source) => change({ source }));
  const page = {
    schemas,
    state,
    submitted: [],
    open(source) {
      open(source);
      tabs.show("tiles", { focus: true });
    },
    showJob({ id }) {
      page.submitted.unshift(id);
      tabs.show("store", { focus: true });
    },
  };
  const tabs = new Tabs(
    PANELS.map((panel) => panel(page)),
    state,
  );

  function open(source, example) {
    for (const each of byId("examples").children) each.ariaPressed = each === example;
    card.open(source);
  }
  return open;
}

async function connect() {
  for (;;) {
    try {
      const [{ version, workers }, openapi] = await Promise.all([json("v1/info"), json("openapi.json")]);
      fill(byId("server"), `${version} · ${counted(workers.length, "worker")}`);
      return new Schemas(openapi);
    } catch (problem) {
      await new Promise((resolve) => {
        const retry = h("div.row", button("Try again", resolve));
        fill(byId("startup"), h("div.stack", h("p.error", { role: "alert" }, problem.message), retry));
      });
      fill(byId("startup"));
    }
  }
}

function acceptFiles(open) {
  const input = byId("file");
  input.addEventListener("change", () => {
    if (input.files.length) open(new Source({ file: input.files[0] }));
    input.value = ""; // So that the same file can be chosen again.
  });
  const isForPage = (event) => event.dataTransfer.types.includes("Files") && event.target.type !== "file";
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      document.body.classList.toggle("dragging", type === "dragover" && isForPage(event));
      if (!isForPage(event)) return;
      event.preventDefault();
      if (type === "drop" && event.dataTransfer.files.length) open(new Source({ file: event.dataTransfer.files[0] }));
    });
  }
}

offerToForget();
const ready = connect().then(assemble);
const open = async (source, example) => (await ready)(source, example);
const examples = EXAMPLES.map(([title, remark, make]) =>
  button([h("strong", title), h("span.muted", remark)], (event) =>
    open(new Source({ file: make(), isMade: true }), event.currentTarget),
  ),
);
fill(byId("examples"), examples);
acceptFiles(open);
examples[0].click();
