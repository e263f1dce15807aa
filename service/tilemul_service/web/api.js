// Requests to the server. Addresses are relative, so the page also works under a proxy's prefix.

import { askForKey, currentKey } from "./key.js";

export const NPY = "application/x-npy";
export const NPZ = "application/x-npz";
export const SAFETENSORS = "application/x-safetensors";
export const BASE = new URL("..", import.meta.url);

/** A refusal, in the server's words. */
export class Problem extends Error {
  constructor({ detail, code, field }) {
    super(detail);
    Object.assign(this, { code, field });
  }
}

/** Sizes and counts may be too large for a double. Those become BigInts. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    value > Number.MAX_SAFE_INTEGER && typeof value === "number" && /^\d+$/.test(context?.source)
      ? BigInt(context.source)
      : value,
  );
}

export async function request(path, { headers = {}, ...options } = {}) {
  for (;;) {
    const key = currentKey();
    // A header holds bytes, and the server expects those of UTF-8.
    const proof = key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
    const response = await fetch(new URL(path, BASE), { ...options, headers: { ...headers, ...proof } }).catch(() => {
      const cause = options.body ? ", or a file has changed since it was chosen" : "";
      throw new Problem({ code: "unreachable", detail: `The server cannot be reached${cause}.` });
    });
    if (response.ok) return response;
    const isProblem = response.headers.get("Content-Type") === "application/problem+json";
    const problem = new Problem(
      isProblem ? await response.json() : { detail: `The server answered ${response.status} ${response.statusText}` },
    );
    if (response.status !== 401 || (key === currentKey() && !(await askForKey(problem.message)))) throw problem;
  }
}

export const json = async (path, options) => parse(await (await request(path, options)).text());

function post(operation, fields, signal, headers) {
  const [query, files] = [new URLSearchParams(), new FormData()];
  for (const [name, value] of Object.entries(fields)) (value instanceof Blob ? files : query).append(name, value);
  const body = files.keys().next().done ? null : files;
  return request(`v1/${operation}?${query}`, { method: "POST", body, signal, headers });
}

/** Runs an operation on `fields`, which are files, ids and options by name, and gives its JSON reply. */
export async function call(operation, fields, signal, headers) {
  return parse(await (await post(operation, fields, signal, headers)).text());
}

export const submit = (operation, fields, signal) => call(operation, fields, signal, { Prefer: "respond-async" });

export async function callForFile(operation, fields, mediaType, signal) {
  const response = await post(operation, fields, signal, { Accept: mediaType });
  return { blob: await response.blob(), report: parse(response.headers.get("Tilemul-Report")) };
}
