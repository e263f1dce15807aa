// A call as a curl command and as a Python program. Names and values stay data in both.

import { BASE, NPZ } from "./api.js";

const PYTHON_KEYWORDS = new Set(
  `False None True and as assert async await break class continue def del elif else except finally for from global if
  import in is lambda nonlocal not or pass raise return try while with yield __debug__`.split(/\s+/),
);

const shellWord = (text) => (/^[\w@%+:,./-][\w@%+=:,./-]*$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** In -F, commas and semicolons have meanings unless the name is quoted, and - is standard input. */
const curlFile = (name) => (/^\w[\w.-]*$/.test(name) ? name : `"./${name.replace(/["\\]/g, "\\$&")}"`);

export function asCurl(operation, fields, { needsKey, hasResult }) {
  const part = ([name, value]) => {
    if (value instanceof File) return `-F ${shellWord(`${name}=@${curlFile(value.name)}`)}`;
    return `${/^\w[\w:.]*$/.test(value) ? "-F" : "--form-string"} ${shellWord(`${name}=${value}`)}`;
  };
  return [
    `curl --fail-with-body ${shellWord(new URL(`v1/${operation}`, BASE).href)}`,
    needsKey && '-H "Authorization: Bearer $TILEMUL_API_KEY"',
    ...Object.entries(fields).map(part),
    hasResult && `-H 'Accept: ${NPZ}' -o result.npz`,
  ]
    .filter(Boolean)
    .join(" \\\n  ");
}

function pythonValue(value) {
  if (value instanceof File) return `Path(${JSON.stringify(value.name)})`;
  return typeof value === "boolean" ? (value ? "True" : "False") : JSON.stringify(value);
}

export function asPython(operation, fields, { needsKey, hasResult }) {
  const argument = ([name, value]) =>
    /^[a-z_]\w*$/i.test(name) && !PYTHON_KEYWORDS.has(name)
      ? `${name}=${pythonValue(value)}`
      : `**{${JSON.stringify(name)}: ${pythonValue(value)}}`;
  const hasFiles = Object.values(fields).some((value) => value instanceof File);
  const imports = [needsKey && "import os", hasFiles && "from pathlib import Path"].filter(Boolean);
  const key = needsKey ? ', api_key=os.environ["TILEMUL_API_KEY"]' : "";
  return [
    ...imports,
    "import tilemul",
    "",
    `with tilemul.Client(${JSON.stringify(BASE.href.slice(0, -1))}${key}) as client:`,
    `    ${hasResult ? "result, report" : "reply"} = client.${operation}(`,
    ...Object.entries(fields).map((entry) => `        ${argument(entry)},`),
    "    )",
  ].join("\n");
}
