// The list of jobs, which follows those that have not ended.

import { NPY, json } from "./api.js";
import { button, cells, fill, h } from "./dom.js";
import { download } from "./downloads.js";
import { Listing } from "./listing.js";
import { Source } from "./source.js";
import { duration, summary } from "./text.js";

const POLL_MS = 700;
const MAX_POLLED = 10; // Jobs start in order, so the first few are the ones that change.

const isActive = ({ state }) => state === "queued" || state === "running";

/** `submitted` has the ids of this page's own jobs, newest first. */
export function jobs({ open }, submitted) {
  const active = new Map();

  function row(job, element = h("tr")) {
    const cancel = () =>
      listing.act("Cancelling…", async () => row(await json(`v1/jobs/${job.id}`, { method: "DELETE" }), element));
    const result = job.result?.id && new Source({ id: job.result.id });
    // Dense tensors that come beside the result, such as a permutation.
    const extras = Object.entries(job).filter(([name, value]) => name !== "result" && value?.id);
    const saving = (label, source, mediaType, suffix) =>
      button(label, () => listing.act("Downloading…", (signal) => download(source, signal, mediaType, suffix)));
    const actions = h(
      "div.row",
      isActive(job) && button("Cancel", cancel),
      result && button("Open", () => open(result)),
      result && saving("Download", result),
      extras.map(([name, { id }]) => saving(`${name}.npy`, new Source({ id }), NPY, `${name}.npy`)),
    );
    const state = h("span", { class: { done: "good", failed: "bad" }[job.state] }, job.state);
    const created = new Date(1000 * job.created).toLocaleString(undefined, { dateStyle: "short", timeStyle: "medium" });
    if (isActive(job)) active.set(element, job);
    else active.delete(element);
    return fill(element, cells(h("code.id", job.id), job.operation, created, state, outcome(job), actions));
  }

  async function poll() {
    for (const element of active.keys()) if (!element.isConnected) active.delete(element);
    const watched = listing.element.offsetParent && !document.hidden ? [...active].slice(0, MAX_POLLED) : [];
    for (const [element, { id, state }] of watched) {
      const job = await json(`v1/jobs/${id}`).catch((problem) => {
        active.delete(element);
        listing.act("", () => Promise.reject(problem));
      });
      if (!job || !active.has(element)) continue;
      // A new row would take the focus from its button.
      if (job.state === state) element.querySelector("progress").value = job.progress;
      else row(job, element);
    }
    setTimeout(poll, POLL_MS);
  }

  const headings = ["Id", "Operation", "Submitted", "State", "Outcome", ""];
  const listing = new Listing(
    "Jobs",
    "v1/jobs",
    headings,
    (job) => row(job),
    "There are no jobs. “Run as a job” makes one.",
  );
  // The server lists the oldest first, and forgets a job when it expires.
  listing.first = async (signal) =>
    (await Promise.all(submitted.map((id) => json(`v1/jobs/${id}`, { signal }).catch(() => null)))).filter(Boolean);
  poll();
  return listing;
}

function outcome(job) {
  if (isActive(job)) return h("progress", { value: job.progress, "aria-label": "Progress" });
  const { result, timing, advice } = job.report ?? {};
  const facts = [advice?.verdict, result && summary(result), timing && `kernel ${duration(timing.kernel_ms)}`];
  return job.error?.detail ?? facts.filter(Boolean).join(" · ");
}
