// The binary form in which the page makes and reads tensors: a JSON header, then plain arrays.

import { parse } from "./api.js";
import { product } from "./text.js";

const ARRAYS = {
  F32: Float32Array,
  F64: Float64Array,
  I8: Int8Array,
  I16: Int16Array,
  I32: Int32Array,
  I64: BigInt64Array,
  U8: Uint8Array,
  U16: Uint16Array,
  U32: Uint32Array,
  U64: BigUint64Array,
  BOOL: Uint8Array,
};

/** `arrays` has `[typed array, shape]` by name, widest elements first. */
export function writeFile(name, arrays, metadata) {
  const header = metadata ? { __metadata__: metadata } : {};
  let offset = 0;
  for (const [member, [array, shape]] of Object.entries(arrays)) {
    const dtype = Object.keys(ARRAYS).find((code) => array instanceof ARRAYS[code]);
    header[member] = { dtype, shape, data_offsets: [offset, (offset += array.byteLength)] };
  }
  const text = JSON.stringify(header);
  const padded = text.padEnd(8 * Math.ceil(text.length / 8));
  const parts = [BigUint64Array.of(BigInt(padded.length)), padded, ...Object.values(arrays).map(([array]) => array)];
  return new File(parts, `${name}.safetensors`);
}

export async function readFile(blob) {
  const [length] = new Uint32Array(await blob.slice(0, 4).arrayBuffer());
  const header = parse(await blob.slice(8, 8 + length).text());
  return {
    report: parse(header.__metadata__.report),
    canRead: (name) => header[name]?.dtype in ARRAYS,
    /** Elements `from` up to `to` of an array, flattened. */
    async array(name, from = 0, to = product(header[name].shape)) {
      const Elements = ARRAYS[header[name].dtype];
      const at = (index) => 8 + length + header[name].data_offsets[0] + index * Elements.BYTES_PER_ELEMENT;
      return new Elements(await blob.slice(at(from), at(to)).arrayBuffer());
    },
  };
}
