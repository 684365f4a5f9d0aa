// Encodes values that JSON cannot hold. The log keeps a JSON view for models, clients and screens, and beside it the
// exact value in devalue's format, which only code reads.

import type * as Devalue from "devalue";
import { type DetailPart, dataOf, json, type Part, textOf } from "../core/content.ts";
import { messageOf, PerdureError } from "../core/errors.ts";
import { Content } from "./context.ts";
import { partsOf } from "./values.ts";

const EXACT = "exact";
const THROWN = "thrown";
/** An error can reference a whole HTTP client. Past these limits, only its shallow fields are kept. */
const ERROR = { depth: 8, characters: 64_000 };
const ERROR_CLASSES = [TypeError, RangeError, SyntaxError, ReferenceError, URIError, EvalError, AggregateError];

let devalue: typeof Devalue | undefined;

/** Workflows load it first, since their context has to encode and decode without waiting. */
export async function loadCodec(): Promise<void> {
  devalue ??= await import("devalue");
}

/** What to do with a function or an object with methods. `json` behaves like `JSON.stringify`. */
type OnUnserialisable = "refuse" | "json" | "drop";

/** Copies a value, leaving only what devalue can write. */
class Copier {
  isJson = true;
  readonly #onUnserialisable: OnUnserialisable;
  readonly #depth: number;
  readonly #ancestors: object[] = [];
  readonly #path: (string | number)[] = [];

  constructor(onUnserialisable: OnUnserialisable, depth = Infinity) {
    this.#onUnserialisable = onUnserialisable;
    this.#depth = depth;
  }

  copy(value: unknown): unknown {
    if (typeof value === "function" || typeof value === "symbol") return this.#unserialisable(`a ${typeof value}`);
    if (typeof value === "bigint" || (typeof value === "number" && !Number.isFinite(value))) this.isJson = false;
    if (typeof value !== "object" || value === null) return value;
    if (this.#ancestors.length > this.#depth) return undefined;
    if (this.#ancestors.includes(value)) {
      if (this.#onUnserialisable === "drop") return undefined;
      throw this.#refusal("a circular reference");
    }
    this.#ancestors.push(value);
    const copy = this.#special(value) ?? this.#ordinary(value);
    this.#ancestors.pop();
    return copy;
  }

  #special(value: object): object | undefined {
    let copy: object;
    if (value instanceof Date || value instanceof RegExp || value instanceof URL) copy = value;
    else if (value instanceof ArrayBuffer || Buffer.isBuffer(value)) copy = value;
    // Only its own bytes: a view's buffer may hold others.
    else if (ArrayBuffer.isView(value) && "slice" in value) copy = (value as Uint8Array).slice();
    else if (value instanceof Set) copy = new Set(this.#list([...value]));
    else if (value instanceof Map) copy = new Map(this.#list([...value]) as [unknown, unknown][]);
    else if (value instanceof Error) copy = this.#error(value);
    else return undefined;
    this.isJson = false;
    return copy;
  }

  #ordinary(value: object): unknown {
    if (Array.isArray(value)) return this.#list(value);
    const { toJSON } = value as { toJSON?: unknown };
    if (typeof toJSON === "function" && this.#onUnserialisable !== "drop") {
      const view = toJSON.call(value);
      return view === value ? this.#fields(value) : this.copy(view);
    }
    if (this.#onUnserialisable !== "json" && hasMethods(value)) {
      return this.#unserialisable(`an instance of ${value.constructor?.name || "a class"}`);
    }
    return this.#fields(value);
  }

  #list(values: unknown[]): unknown[] {
    return Array.from(values, (value, index) => {
      const copy = this.#at(index, value);
      if (copy === undefined) this.isJson = false;
      return copy;
    });
  }

  #fields(value: object): Record<string, unknown> {
    const entries = Object.entries(value).map(([key, inner]) => [key, this.#at(key, inner)]);
    return Object.fromEntries(entries.filter(([, inner]) => inner !== undefined));
  }

  #error(error: Error): ErrorRecord {
    const { name, message, cause, errors, code } = error as AggregateError & { code?: unknown };
    const { stack: _, ...fields } = { ...error, name, message, cause, errors, code };
    const copier = this.#onUnserialisable === "drop" ? this : new Copier("drop", ERROR.depth);
    return new ErrorRecord(copier.#fields(fields));
  }

  #at(key: string | number, value: unknown): unknown {
    this.#path.push(key);
    const copy = this.copy(value);
    this.#path.pop();
    return copy;
  }

  #unserialisable(what: string): undefined {
    if (this.#onUnserialisable === "refuse") throw this.#refusal(what);
  }

  #refusal(what: string): PerdureError {
    const where = this.#path.length ? `its "${this.#path.join(".")}" is` : "it is";
    const remedy = "Use plain data, dates, maps, sets, big integers or bytes.";
    return new PerdureError("invalid-value", `The value cannot be stored: ${where} ${what}. ${remedy}`);
  }
}

function hasMethods(value: object): boolean {
  for (let own = Object.getPrototypeOf(value); own && Object.getPrototypeOf(own); own = Object.getPrototypeOf(own)) {
    if (Reflect.ownKeys(own).some((key) => key !== "constructor")) return true;
  }
  return false;
}

class ErrorRecord {
  readonly fields: Record<string, unknown>;

  constructor(fields: Record<string, unknown>) {
    this.fields = fields;
  }
}

function errorOf({ name = "Error", message = "", ...fields }: Record<string, unknown>, otherwise?: Error): Error {
  const Class = ERROR_CLASSES.find((known) => known.name === name);
  const error = (Class === AggregateError ? new Class([]) : Class && new (Class as ErrorConstructor)()) ?? otherwise;
  const made = error ?? new Error();
  // The frames would be this function's, and not those of whoever threw it.
  made.stack = `${name}: ${message}`;
  for (const [key, value] of Object.entries({ name, message, ...fields })) {
    const enumerable = !["name", "message", "cause", "errors"].includes(key);
    Object.defineProperty(made, key, { value, enumerable, writable: true, configurable: true });
  }
  return made;
}

const REDUCERS = {
  Buffer: (value: unknown) => Buffer.isBuffer(value) && [value.toString("base64")],
  Error: (value: unknown) => value instanceof ErrorRecord && value.fields,
};
const REVIVERS = {
  Buffer: ([base64]: [string]) => Buffer.from(base64, "base64"),
  Error: (fields: Record<string, unknown>) => errorOf(fields),
};

function viewOf(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const given = this[key];
  if (given instanceof ArrayBuffer || given instanceof Uint8Array)
    return Buffer.from(given as never).toString("base64");
  if (value instanceof Set || value instanceof Map || ArrayBuffer.isView(value)) return [...(value as Set<unknown>)];
  if (value instanceof ErrorRecord) return value.fields;
  return typeof value === "bigint" || value instanceof RegExp ? `${value}` : value;
}

const viewPart = (copy: unknown) => json(JSON.parse(JSON.stringify(copy, viewOf) ?? "null"));

function detail(kind: string, copy: unknown): DetailPart {
  return { type: "detail", kind, value: JSON.parse((devalue as typeof Devalue).stringify(copy, REDUCERS)) };
}

const find = (parts: readonly Part[], kind: string) =>
  parts.find((part): part is DetailPart => part.type === "detail" && part.kind === kind);

const decoded = ({ value }: DetailPart) => (devalue as typeof Devalue).parse(JSON.stringify(value), REVIVERS);

const isSimple = (value: unknown) => value === undefined || typeof value === "string" || value instanceof Content;

/** A value as models and clients see it. */
export function viewParts(value: unknown): Part[] {
  return isSimple(value) ? partsOf(value) : [viewPart(new Copier("json").copy(value))];
}

/** Encodes a value so that code gets it back exactly. The codec must be loaded. */
export function encode(value: unknown, onUnserialisable: OnUnserialisable = "json"): Part[] {
  if (isSimple(value)) return partsOf(value);
  const copier = new Copier(onUnserialisable);
  const copy = copier.copy(value);
  return copier.isJson ? [json(copy ?? null)] : [viewPart(copy), detail(EXACT, copy)];
}

/** As `encode`, and loads the codec if the value needs it. */
export async function encodeLazily(value: unknown, onUnserialisable: OnUnserialisable = "json"): Promise<Part[]> {
  if (!devalue && !isSimple(value)) {
    const copier = new Copier(onUnserialisable);
    copier.copy(value);
    if (!copier.isJson) await loadCodec();
  }
  return encode(value, onUnserialisable);
}

/** A call's input, which is always a JSON part. */
export const asInput = (parts: Part[]): Part[] => [json(dataOf(parts)), ...parts.filter(isExact)];

export const isExact = (part: Part) => part.type === "detail" && part.kind === EXACT;

/** The part duplicates other parts, so it must be dropped if they are rewritten. */
export const isRawCopy = (part: Part) => part.type === "detail" && (part.kind === EXACT || part.kind === THROWN);

/** A fresh copy of the value that the parts stand for. The codec must be loaded. */
export function decode(parts: readonly Part[]): unknown {
  const exact = find(parts, EXACT);
  return exact ? decoded(exact) : structuredClone(dataOf(parts));
}

export async function decodeLazily(parts: readonly Part[]): Promise<unknown> {
  if (parts.some(isExact)) await loadCodec();
  return decode(parts);
}

/** These codes describe a call's own outcome, so a call that rethrows such an error has just failed. */
const OWN_CODES = ["denied", "cancelled", "timeout", "unknown"];

/** An error's name, fields and cause, to go beside its message. Never throws. The codec must be loaded. */
export function encodeThrown(error: unknown): Part[] {
  if (typeof error !== "object" || error === null) return [];
  for (const depth of [ERROR.depth, 1, 0]) {
    try {
      const copy = new Copier("drop", depth).copy(error instanceof Error ? error : { ...error });
      const { message: _, ...fields } = copy instanceof ErrorRecord ? copy.fields : Object(copy);
      if (error instanceof PerdureError && OWN_CODES.includes(error.code)) delete fields.code;
      if (fields.name === "Error") delete fields.name;
      const part = detail(THROWN, fields);
      if (JSON.stringify(part).length <= ERROR.characters) return Object.keys(fields).length ? [part] : [];
    } catch {
      // If a getter throws, the error loses its fields but keeps its message.
    }
  }
  return [];
}

export const wasThrown = (parts: readonly Part[]) => find(parts, THROWN) !== undefined;

/** The error that the parts stand for. Its `code` is `failed`, unless it had its own. */
export function decodeThrown(parts: readonly Part[]): Error {
  const thrown = find(parts, THROWN);
  const error = new PerdureError("failed", textOf(parts));
  return errorOf({ code: "failed", ...(thrown && decoded(thrown)), message: messageOf(error) }, error);
}
