// The fixed part of the ES module that goes with an export for "wasm". The export writes its own `description` before
// it. cmake/embed_c.cmake copies this into ../c_pieces.hpp.
import {description} from './specimen.mjs';

/** By the type's name in safetensors. Narrow floats are their bits. */
const arrayTypes = {
  BOOL: Uint8Array,
  U8: Uint8Array,
  I8: Int8Array,
  U16: Uint16Array,
  I16: Int16Array,
  F16: Uint16Array,
  BF16: Uint16Array,
  U32: Uint32Array,
  I32: Int32Array,
  F32: Float32Array,
  U64: BigUint64Array,
  I64: BigInt64Array,
  F64: Float64Array,
};

/**
 * @typedef {InstanceType<arrayTypes[keyof arrayTypes]>} TypedArray
 * @typedef {{data: TypedArray, shape: number[]}} Shaped
 * @typedef {{type: keyof arrayTypes, shape: number[]}} Form
 * @typedef {Form & {bounded: number[]}} Parameter On the axes in `bounded`, the shape has the bound.
 * @typedef {Form & {names: string[], offset: number}} Stored
 */

/** @param {number[]} shape */
const countOf = (shape) => shape.reduce((count, extent) => count * extent, 1);

/** @param {Form} form */
const bytesOf = ({type, shape}) => countOf(shape) * arrayTypes[type].BYTES_PER_ELEMENT;

/** @param {ArrayBuffer | ArrayBufferView} source */
const asBytes = (source) => ArrayBuffer.isView(source) ?
    new Uint8Array(source.buffer, source.byteOffset, source.byteLength) :
    new Uint8Array(source);

/** @param {unknown} value */
const kindOf = (value) => Object.prototype.toString.call(value).slice(8, -1);

/**
 * @param {TypedArray | Shaped} given
 * @param {Parameter} parameter
 * @param {number} position
 * @returns {Shaped}
 */
function checkedArgument(given, {type, shape: largest, bounded}, position) {
  const where = `${description.file}: argument ${position}`;
  const {data, shape} = /** @type {Shaped} */ (bounded.length > 0 ? Object(given) : {data: given, shape: largest});
  /** @type {(extent: number, axis: number) => boolean} */
  const fits = (extent, axis) => bounded.includes(axis) ?
      Number.isInteger(extent) && extent >= 0 && extent <= largest[axis] :
      extent === largest[axis];
  if (!Array.isArray(shape)) throw new TypeError(`${where} has a bounded axis, so it must be {data, shape}`);
  if (shape.length !== largest.length || !shape.every(fits)) {
    const wanted = largest.map((extent, axis) => bounded.includes(axis) ? `up to ${extent}` : extent);
    throw new RangeError(`${where} needs the shape (${wanted.join(', ')}), got (${shape.join(', ')})`);
  }
  if (kindOf(data) !== arrayTypes[type].name)
    throw new TypeError(`${where} must be of type ${arrayTypes[type].name}, got ${kindOf(data)}`);
  if (data.length !== countOf(shape))
    throw new RangeError(
        `${where} of shape (${shape.join(', ')}) needs ${countOf(shape)} elements, got ${data.length}`);
  return {data, shape};
}

/**
 * The bytes of each tensor of the state. Throws unless the file has them all, and nothing unknown.
 * @param {Uint8Array} file
 */
function tensorsIn(file) {
  /** @param {string} cause */
  const refusal = (cause) => new Error(`${description.file}: the weights do not fit: ${cause}`);
  const start =
      file.length < 8 ? Infinity : 8 + Number(new DataView(file.buffer, file.byteOffset).getBigUint64(0, true));
  if (start > file.length) throw refusal('they are not safetensors, or are cut off');
  let header;
  try {
    header = JSON.parse(new TextDecoder().decode(file.subarray(8, start)));
  } catch (error) {
    throw refusal(`their header is not JSON (${error})`);
  }
  const entries = new Map(Object.entries(Object(header)));
  const known = new Set(['__metadata__', ...description.unused, ...description.state.flatMap(({names}) => names)]);
  for (const name of entries.keys()) {
    if (!known.has(name)) throw refusal(`"${name}" is unknown`);
  }
  return description.state.map((tensor) => {
    const name = tensor.names.find((each) => entries.has(each));
    if (name === undefined) throw refusal(`"${tensor.names[0]}" is missing`);
    const {dtype, shape, data_offsets: range} = Object(entries.get(name));
    if (dtype !== tensor.type || JSON.stringify(shape) !== JSON.stringify(tensor.shape))
      throw refusal(`"${name}" must be ${tensor.type} [${tensor.shape}], got ${dtype} [${shape}]`);
    const [begin, end] = Array.isArray(range) ? range : [];
    if (!Number.isInteger(begin) || begin < 0 || end !== begin + bytesOf(tensor) || start + end > file.length)
      throw refusal(`"${name}" is cut off, or has wrong offsets`);
    return file.subarray(start + begin, start + end);
  });
}

class Step {
  #exports;
  #memory;
  #state;
  #workspace;
  /** Of each argument and result, and last of the results' lengths. */
  #addresses;

  /** @param {WebAssembly.Instance} instance */
  constructor(instance) {
    const pageBytes = 65536;
    this.#exports = /** @type {{run: Function, prepare: Function, memory: WebAssembly.Memory}} */ (instance.exports);
    const memory = this.#exports.memory;
    // The code allocates nothing, so all beyond its own memory is free.
    let end = memory.buffer.byteLength;
    /** @param {number} bytes */
    const take = (bytes) => {
      const address = end;
      end += Math.ceil(bytes / 64) * 64;
      return address;
    };
    this.#state = take(description.stateBytes);
    this.#workspace = take(description.workspaceBytes);
    this.#addresses = [...description.arguments, ...description.results].map((each) => take(bytesOf(each)));
    this.#addresses.push(take(8 * description.results.flatMap(({bounded}) => bounded).length));
    memory.grow(Math.ceil((end - memory.buffer.byteLength) / pageBytes));
    this.#memory = new Uint8Array(memory.buffer);
    this.#exports.prepare(this.#state);
  }

  /** @param {(TypedArray | Shaped)[]} given */
  run(...given) {
    const count = description.arguments.length;
    if (given.length !== count)
      throw new TypeError(`${description.file}: needs ${count} arguments, got ${given.length}`);
    const values = description.arguments.flatMap((parameter, position) => {
      const {data, shape} = checkedArgument(given[position], parameter, position);
      this.#memory.set(asBytes(data), this.#addresses[position]);
      return [this.#addresses[position], ...parameter.bounded.map((axis) => BigInt(shape[axis]))];
    });
    const lengths = new BigInt64Array(this.#memory.buffer, this.#addresses[this.#addresses.length - 1]);
    let written = 0;
    const places = description.results.flatMap(
        ({bounded}, i) => [this.#addresses[count + i], ...bounded.map(() => lengths.byteOffset + 8 * written++)]);
    if (this.#exports.run(this.#state, this.#workspace, ...values, ...places))
      throw new RangeError(`${description.file}: a length is out of range, or differs from one that it meets`);

    let read = 0;
    const results = description.results.map(({type, shape: largest, bounded}, i) => {
      const shape = largest.map((extent, axis) => bounded.includes(axis) ? Number(lengths[read++]) : extent);
      const data = new arrayTypes[type](this.#memory.buffer, this.#addresses[count + i], countOf(shape)).slice();
      return bounded.length > 0 ? {data, shape} : data;
    });
    return results.length > 1 ? results : results[0];
  }

  /** @param {ArrayBuffer | ArrayBufferView} weights */
  load(weights) {
    this.#requireNames();
    tensorsIn(asBytes(weights))
        .forEach((bytes, i) => this.#memory.set(bytes, this.#state + description.state[i].offset));
    this.#exports.prepare(this.#state);
  }

  save() {
    this.#requireNames();
    let end = 0;
    const entries = description.state.map((tensor) => {
      const begin = end;
      end += bytesOf(tensor);
      return [tensor.names[0], {dtype: tensor.type, shape: tensor.shape, data_offsets: [begin, end]}];
    });
    const header =
        new TextEncoder().encode(JSON.stringify(Object.fromEntries([['__metadata__', {format: 'pt'}], ...entries])));
    let next = Math.ceil((8 + header.length) / 64) * 64;
    const file = new Uint8Array(next + end).fill(' '.charCodeAt(0), 8, next);
    new DataView(file.buffer).setBigUint64(0, BigInt(next - 8), true);
    file.set(header, 8);
    for (const tensor of description.state) {
      const address = this.#state + tensor.offset;
      file.set(this.#memory.subarray(address, address + bytesOf(tensor)), next);
      next += bytesOf(tensor);
    }
    return file;
  }

  #requireNames() {
    if (description.weights === 'embedded')
      throw new Error(`${description.file}: the weights are embedded, so none are loaded or saved`);
  }
}

/** @param {string} suffix */
async function fetched(suffix) {
  const url = new URL(encodeURIComponent(description.file) + suffix, import.meta.url);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url}: ${response.status} ${response.statusText}`);
  return response.arrayBuffer();
}

/** @param {{wasm?: BufferSource, weights?: BufferSource}} sources */
export async function instantiate({wasm, weights} = {}) {
  const [code, state] = await Promise.all(
      [wasm ?? fetched('.wasm'), weights ?? (description.weights === 'file' ? fetched('.safetensors') : undefined)]);
  const {instance} = await WebAssembly.instantiate(code);
  const signature = /** @type {() => bigint} */ (instance.exports.signature);
  if (signature?.() !== description.signature)
    throw new Error(`${description.file}.wasm was not built from the same export as ${description.file}.mjs`);
  const step = new Step(instance);
  if (state !== undefined) step.load(state);
  return step;
}
