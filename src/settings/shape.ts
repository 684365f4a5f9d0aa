// A small schema language over the syntax tree of a file, which is what knows lines and repeated keys.

import type { Node } from "jsonc-parser";
import { messageOf } from "../core/errors.ts";
import { closestName } from "../core/options.ts";

/** Where a value stands: its dotted name, and the folder that its relative paths start from. */
export interface Place {
  name: string;
  folder: string;
}

/** A value that cannot be used, at an offset into its file. */
export class Mistake extends Error {
  readonly offset: number;

  constructor(offset: number, message: string) {
    super(message);
    this.offset = offset;
  }
}

/** How one setting is read, and how a repository's value meets the user's. */
export interface Shape<T> {
  /** @internal The parser is built in, so the published types cannot name its nodes. */
  read(node: Node, place: Place): T;
  /** The same in JSON Schema, for editors. */
  schema: Schema;
  /** By default the repository's value replaces the user's. */
  merge?(user: T, repository: T): T;
  /** What of a repository's value holds without trust. By default nothing does, so a new setting starts out safe. */
  screen?(repository: T, user: T | undefined, name: string, held: Held): T | undefined;
}

type Schema = Record<string, unknown>;

/** The values that wait for trust, by name. */
export type Held = Record<string, unknown>;
export type ValueOf<S> = S extends Shape<infer T> ? T : never;
type Fields = Record<string, Shape<unknown>>;
type Values<F extends Fields, R extends keyof F> = { [K in R]: ValueOf<F[K]> } & { [K in keyof F]?: ValueOf<F[K]> };

export function screen<T>(shape: Shape<T>, repository: T, user: T | undefined, name: string, held: Held) {
  if (shape.screen) return shape.screen(repository, user, name, held);
  held[name] = repository;
  return undefined;
}

/** Lets a repository's value hold without trust: always, or when it passes the test. */
export function safe<T>(shape: Shape<T>, test: (repository: T, user: T | undefined) => boolean = () => true): Shape<T> {
  const guarded = whole(shape);
  return {
    ...shape,
    screen: (repository, user, name, held) =>
      test(repository, user) ? repository : screen(guarded, repository, user, name, held),
  };
}

function expected(node: Node, { name }: Place, what: string): Mistake {
  // Text is never quoted back, since it may be a key in the wrong place.
  const kinds: Record<string, string> = { array: "a list", object: "an object", string: "this text" };
  const found = kinds[node.type] ?? String(node.value);
  return new Mistake(node.offset, `${name ? `"${name}"` : "The file"} must be ${what}, not ${found}.`);
}

/** A single value. `parse` gives `undefined`, or throws, for one that it cannot use. */
export function scalar<T>(
  what: string,
  schema: Schema,
  parse: (value: unknown, place: Place) => T | undefined,
): Shape<T> {
  return {
    schema: { description: what.replace(/^./, (letter) => letter.toUpperCase()), ...schema },
    read(node, place) {
      let value: T | undefined;
      try {
        value = node.children ? undefined : parse(node.value, place);
      } catch (error) {
        throw new Mistake(node.offset, `In "${place.name}", ${messageOf(error)}`);
      }
      if (value === undefined) throw expected(node, place, what);
      return value;
    },
  };
}

export function oneOf<const T extends string>(choices: readonly T[]): Shape<T> {
  return scalar(`one of ${choices.map((choice) => `"${choice}"`).join(", ")}`, { enum: choices }, (value) =>
    choices.find((choice) => choice === String(value).trim().toLowerCase()),
  );
}

/** A repository's items are added to the user's. */
export function list<T>(item: Shape<T>): Shape<T[]> {
  return {
    schema: { type: "array", items: item.schema },
    read(node, place) {
      if (node.type !== "array") throw expected(node, place, "a list in square brackets");
      return (node.children ?? []).map((child, index) =>
        item.read(child, { ...place, name: `${place.name}[${index}]` }),
      );
    },
    merge: (user, repository) => [...new Set([...user, ...repository])],
  };
}

/** A repository's value stands in for the user's as a whole, and only once it is trusted. */
export const whole = <T>({ read, schema }: Shape<T>): Shape<T> => ({ read, schema });

/** An object whose keys the user chooses. */
export function record<T>(item: Shape<T>): Shape<Record<string, T>> {
  return keyed(() => item, { additionalProperties: item.schema }) as Shape<Record<string, T>>;
}

/** An object with known keys. With `foreign`, it is another program's too, and keys of that program's own are skipped. */
export function object<F extends Fields, const R extends keyof F & string = never>(
  fields: F,
  { required = [], foreign = false }: { required?: R[]; foreign?: boolean } = {},
): Shape<Values<F, R>> {
  const shape = keyed((key) => (Object.hasOwn(fields, key) ? fields[key] : undefined), {
    properties: Object.fromEntries(Object.entries(fields).map(([key, { schema }]) => [key, schema])),
    additionalProperties: foreign,
    ...(required.length > 0 && { required }),
  });
  const read = (node: Node, place: Place) => {
    for (const { key, offset } of properties(node, place)) {
      if (!foreign && !Object.hasOwn(fields, key)) throw new Mistake(offset, unknown(key, Object.keys(fields), place));
    }
    const value = shape.read(node, place);
    const missing = required.find((key) => value[key] === undefined);
    if (missing) throw new Mistake(node.offset, `"${place.name}" needs "${missing}".`);
    return value;
  };
  return { ...shape, read } as Shape<Values<F, R>>;
}

/** One of several objects, told apart by `kind`. Where it has no other field, the kind's name alone will do. */
export function variant<V extends Record<string, Shape<object>>>(
  kinds: V,
): Shape<{ [K in keyof V]: { kind: K } & ValueOf<V[K]> }[keyof V]> {
  const names = oneOf(Object.keys(kinds));
  const read = (node: Node, place: Place) => {
    const fields = node.type === "object" ? properties(node, place) : [];
    const named = node.type === "object" ? fields.find(({ key }) => key === "kind")?.value : node;
    if (!named) throw new Mistake(node.offset, `"${place.name}" needs "kind".`);
    const kind = names.read(named, place);
    const children = node.children?.filter((property) => property.children?.[1] !== named);
    return { kind, ...kinds[kind]?.read({ ...node, type: "object", children }, place) };
  };
  const entries = Object.entries(kinds);
  const objects = entries.map(([kind, { schema }]) => ({
    ...schema,
    properties: { kind: { const: kind }, ...(schema.properties as Schema) },
    required: ["kind", ...((schema.required as string[]) ?? [])],
  }));
  const bare = { enum: entries.filter(([, { schema }]) => !schema.required).map(([kind]) => kind) };
  return { read, schema: { anyOf: [bare, ...objects] } as Schema } as Shape<never>;
}

/** Adds a check on a value as a whole, which gives what is wrong with it. */
export function checked<T>(shape: Shape<T>, faultOf: (value: T) => string | undefined): Shape<T> {
  const read = (node: Node, place: Place) => {
    const value = shape.read(node, place);
    const fault = faultOf(value);
    if (fault) throw new Mistake(node.offset, `"${place.name}" ${fault}.`);
    return value;
  };
  return { ...shape, read };
}

function keyed(shapeOf: (key: string) => Shape<unknown> | undefined, schema: Schema): Shape<Record<string, unknown>> {
  const own = (values: Record<string, unknown> = {}, key: string) =>
    Object.hasOwn(values, key) ? values[key] : undefined;
  const gather = (entries: [string, unknown][]) =>
    Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  return {
    schema: { type: "object", ...schema },
    read: (node, place) =>
      gather(
        properties(node, place).map(({ key, value }) => [
          key,
          shapeOf(key)?.read(value, { ...place, name: nameOf(place.name, key) }),
        ]),
      ),
    merge: (user, repository) => ({
      ...user,
      ...gather(
        Object.entries(repository).map(([key, value]) => {
          const base = own(user, key);
          return [key, base === undefined ? value : (shapeOf(key)?.merge?.(base, value) ?? value)];
        }),
      ),
    }),
    screen(repository, user, name, held) {
      const kept = gather(
        Object.entries(repository).map(([key, value]) => {
          const shape = shapeOf(key);
          return [key, shape && screen(shape, value, own(user, key), nameOf(name, key), held)];
        }),
      );
      return Object.keys(kept).length > 0 ? kept : undefined;
    },
  };
}

function properties(node: Node, place: Place): { key: string; offset: number; value: Node }[] {
  if (node.type !== "object") throw expected(node, place, "an object in braces");
  const seen = new Set<string>();
  return (node.children ?? []).map(({ children, offset }) => {
    const [{ value: key }, value] = children as [Node, Node];
    if (seen.has(key)) {
      throw new Mistake(offset, `"${nameOf(place.name, key)}" is set twice, so one would be lost. Join the two.`);
    }
    seen.add(key);
    return { key, offset, value };
  });
}

/** A key with a dot in it is set apart, so that no two settings share a name. */
function nameOf(parent: string, key: string): string {
  if (parent && /[.[\]]/.test(key)) return `${parent}[${JSON.stringify(key)}]`;
  return parent ? `${parent}.${key}` : key;
}

function unknown(key: string, known: string[], { name }: Place): string {
  if (known.length === 0) return `There is no setting "${nameOf(name, key)}". Remove it.`;
  const nearest = closestName(key, known);
  const guess = nearest && `Did you mean "${nameOf(name, nearest)}"?`;
  return `There is no setting "${nameOf(name, key)}". ${guess || `The settings here are: ${known.join(", ")}.`}`;
}
