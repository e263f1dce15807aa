// A call as a curl command and as a Python program. Names and values stay data in both.

import { BASE, NPZ } from "./api.js";

const PYTHON_KEYWORDS = new Set(
  `False None True and as assert async await break class continue def del elif else except finally for from global if
  import in is lambda nonlocal not or pass raise return try while with yield __debug__`.split(/\s+/),
);

// Pasted into a terminal, these act as keys even inside quotes, or hide or turn round the text about them.
const UNSEEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]+/gu;
const hex = (number, digits) => number.toString(16).padStart(digits, "0");

function shellWord(text) {
  if (/^[\w@%+:,./-][\w@%+=:,./-]*$/.test(text)) return text;
  const spelled = (letters) => [...new TextEncoder().encode(letters)].map((byte) => `\\x${hex(byte, 2)}`).join("");
  return `'${text.replaceAll("'", "'\\''").replace(UNSEEN, (letters) => `'$'${spelled(letters)}''`)}'`;
}

function pythonText(text) {
  const spelled = (letters) => [...letters].map((letter) => `\\U${hex(letter.codePointAt(0), 8)}`).join("");
  return JSON.stringify(text).replace(UNSEEN, spelled);
}

/** curl must not write over a file that it reads, such as the last call's result. */
function outputName(fields) {
  const taken = Object.values(fields).map((value) => value.name?.toLowerCase());
  let name = "result.npz";
  for (let number = 2; taken.includes(name); number++) name = `result-${number}.npz`;
  return name;
}

/** In -F, commas and semicolons have meanings unless the name is quoted, and - is standard input. */
const curlFile = (name) => (/^\w[\w.-]*$/.test(name) ? name : `"./${name.replace(/["\\]/g, "\\$&")}"`);

export function asCurl(operation, fields, { needsKey, hasResult }) {
  const part = ([name, value]) => {
    if (value instanceof File) return `-F ${shellWord(`${name}=@${curlFile(value.name)}`)}`;
    return `${/^\w[\w:.]*$/.test(value) ? "-F" : "--form-string"} ${shellWord(`${name}=${value}`)}`;
  };
  const onRefusal = hasResult ? "--fail" : "--fail-with-body"; // Or the refusal would replace an earlier result.
  return [
    `curl ${onRefusal} ${shellWord(new URL(`v1/${operation}`, BASE).href)}`,
    needsKey && '-H "Authorization: Bearer $TILEMUL_API_KEY"',
    ...Object.entries(fields).map(part),
    hasResult && `-H 'Accept: ${NPZ}' -o ${outputName(fields)}`,
  ]
    .filter(Boolean)
    .join(" \\\n  ");
}

function pythonValue(value) {
  if (value instanceof File) return `Path(${pythonText(value.name)})`;
  return typeof value === "boolean" ? (value ? "True" : "False") : pythonText(value);
}

export function asPython(operation, fields, { needsKey, hasResult }) {
  const argument = ([name, value]) =>
    /^[a-z_]\w*$/i.test(name) && !PYTHON_KEYWORDS.has(name)
      ? `${name}=${pythonValue(value)}`
      : `**{${pythonText(name)}: ${pythonValue(value)}}`;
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
