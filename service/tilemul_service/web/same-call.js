// Shows how to make a call without the page.

import { button, fill, h } from "./dom.js";
import { save } from "./downloads.js";
import { currentKey } from "./key.js";
import { asCurl, asPython } from "./snippets.js";

/** `sources` are the operands. Files that the page made are offered for download, since the call reads them. */
export function sameCall(operation, fields, sources, hasResult = true) {
  const how = { needsKey: Boolean(currentKey()), hasResult };
  const made = [...new Set(sources)].filter((source) => source.isMade);
  const links = made.map(({ file }) => button(file.name, () => save(file, file.name)));
  return h(
    "div.stack",
    snippet("curl", asCurl(operation, fields, how)),
    snippet("Python", asPython(operation, fields, how)),
    made.length > 0 && h("div.row", h("span.muted", "Download the files that it reads:"), links),
  );
}

function snippet(language, text) {
  const code = h("pre", { tabindex: 0, role: "region", "aria-label": `The same call in ${language}` }, text);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(code);
    // Over plain HTTP only loopback has a clipboard. Elsewhere the text is left selected.
    const isCopied = await navigator.clipboard?.writeText(text).then(
      () => true,
      () => false,
    );
    fill(copy, isCopied ? "Copied" : "Selected");
  });
  return h("div.snippet", h("div.row.spread", h("h3", language), copy), code);
}
