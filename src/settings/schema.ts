// A small schema language. It reads the syntax tree, to report line numbers and catch duplicate keys.

import type { Node } from "jsonc-parser";
import { messageOf } from "../core/errors.ts";
import { closestName } from "../core/options.ts";

/** A value's dotted name, and the folder that its relative paths start from. */
export interface ValueLocation {
  name: string;
  folder: string;
}

/** An invalid value, with its offset in the file. */
export class SettingError extends Error {
  readonly offset: number;

  constructor(offset: number, message: string) {
    super(message);
    this.offset = offset;
  }
}

/** How one setting is parsed, and how a repository's value is merged with the user's. */
export interface Schema<T> {
  /** @internal The parser is built in, so the published types cannot name its nodes. */
  read(node: Node, location: ValueLocation): T;
  /** The same in JSON Schema, for editors. */
  schema: JsonSchema;
  /** By default the repository's value replaces the user's. */
  merge?(user: T, repository: T): T;
  /** The part of a repository's value that applies without trust. By default none does, so a new setting is secure. */
  keepSafe?(repository: T, user: T | undefined, name: string, needsTrust: NeedsTrust): T | undefined;
}

type JsonSchema = Record<string, unknown>;

/** The values that are ignored until the workspace is trusted, by name. */
export type NeedsTrust = Record<string, unknown>;
export type ValueOf<S> = S extends Schema<infer T> ? T : never;
type Fields = Record<string, Schema<unknown>>;
type Values<F extends Fields, R extends keyof F> = { [K in R]: ValueOf<F[K]> } & { [K in keyof F]?: ValueOf<F[K]> };

export function keepSafe<T>(
  setting: Schema<T>,
  repository: T,
  user: T | undefined,
  name: string,
  needsTrust: NeedsTrust,
) {
  if (setting.keepSafe) return setting.keepSafe(repository, user, name, needsTrust);
  needsTrust[name] = repository;
  return undefined;
}

/** Lets a repository's value apply without trust: always, or when it passes the test. */
export function safe<T>(
  setting: Schema<T>,
  test: (repository: T, user: T | undefined) => boolean = () => true,
): Schema<T> {
  const guarded = atomic(setting);
  return {
    ...setting,
    keepSafe: (repository, user, name, needsTrust) =>
      test(repository, user) ? repository : keepSafe(guarded, repository, user, name, needsTrust),
  };
}

function expected(node: Node, { name }: ValueLocation, what: string): SettingError {
  // Text is never quoted back, since it may be a key in the wrong place.
  const kinds: Record<string, string> = { array: "a list", object: "an object", string: "this text" };
  const found = kinds[node.type] ?? String(node.value);
  return new SettingError(node.offset, `${name ? `"${name}"` : "The file"} must be ${what}, not ${found}.`);
}

/** A single value. `parse` returns `undefined`, or throws, if it is invalid. */
export function scalar<T>(
  what: string,
  schema: JsonSchema,
  parse: (value: unknown, location: ValueLocation) => T | undefined,
): Schema<T> {
  return {
    schema: { description: what.replace(/^./, (letter) => letter.toUpperCase()), ...schema },
    read(node, location) {
      let value: T | undefined;
      try {
        value = node.children ? undefined : parse(node.value, location);
      } catch (error) {
        throw new SettingError(node.offset, `In "${location.name}", ${messageOf(error)}`);
      }
      if (value === undefined) throw expected(node, location, what);
      return value;
    },
  };
}

export function oneOf<const T extends string>(choices: readonly T[]): Schema<T> {
  return scalar(`one of ${choices.map((choice) => `"${choice}"`).join(", ")}`, { enum: choices }, (value) =>
    choices.find((choice) => choice === String(value).trim().toLowerCase()),
  );
}

/** A repository's items are added to the user's. */
export function list<T>(item: Schema<T>): Schema<T[]> {
  return {
    schema: { type: "array", items: item.schema },
    read(node, location) {
      if (node.type !== "array") throw expected(node, location, "a list in square brackets");
      return (node.children ?? []).map((child, index) =>
        item.read(child, { ...location, name: `${location.name}[${index}]` }),
      );
    },
    merge: (user, repository) => [...new Set([...user, ...repository])],
  };
}

/** A repository's value replaces the user's as a whole, and only once it is trusted. */
export const atomic = <T>({ read, schema }: Schema<T>): Schema<T> => ({ read, schema });

/** An object whose keys the user chooses. */
export function record<T>(item: Schema<T>): Schema<Record<string, T>> {
  return keyed(() => item, { additionalProperties: item.schema }) as Schema<Record<string, T>>;
}

/** An object with known keys. With `foreign`, other programs read it too, so unknown keys are skipped. */
export function object<F extends Fields, const R extends keyof F & string = never>(
  fields: F,
  { required = [], foreign = false }: { required?: R[]; foreign?: boolean } = {},
): Schema<Values<F, R>> {
  const setting = keyed((key) => (Object.hasOwn(fields, key) ? fields[key] : undefined), {
    properties: Object.fromEntries(Object.entries(fields).map(([key, { schema }]) => [key, schema])),
    additionalProperties: foreign,
    ...(required.length > 0 && { required }),
  });
  const read = (node: Node, location: ValueLocation) => {
    for (const { key, offset } of properties(node, location)) {
      if (!foreign && !Object.hasOwn(fields, key))
        throw new SettingError(offset, unknown(key, Object.keys(fields), location));
    }
    const value = setting.read(node, location);
    const missing = required.find((key) => value[key] === undefined);
    if (missing) throw new SettingError(node.offset, `"${location.name}" needs "${missing}".`);
    return value;
  };
  return { ...setting, read } as Schema<Values<F, R>>;
}

/** One of several objects, told apart by `kind`. Where it has no other field, the kind's name alone will do. */
export function variant<V extends Record<string, Schema<object>>>(
  kinds: V,
): Schema<{ [K in keyof V]: { kind: K } & ValueOf<V[K]> }[keyof V]> {
  const names = oneOf(Object.keys(kinds));
  const read = (node: Node, location: ValueLocation) => {
    const fields = node.type === "object" ? properties(node, location) : [];
    const named = node.type === "object" ? fields.find(({ key }) => key === "kind")?.value : node;
    if (!named) throw new SettingError(node.offset, `"${location.name}" needs "kind".`);
    const kind = names.read(named, location);
    const children = node.children?.filter((property) => property.children?.[1] !== named);
    return { kind, ...kinds[kind]?.read({ ...node, type: "object", children }, location) };
  };
  const entries = Object.entries(kinds);
  const objects = entries.map(([kind, { schema }]) => ({
    ...schema,
    properties: { kind: { const: kind }, ...(schema.properties as JsonSchema) },
    required: ["kind", ...((schema.required as string[]) ?? [])],
  }));
  const bare = { enum: entries.filter(([, { schema }]) => !schema.required).map(([kind]) => kind) };
  return { read, schema: { anyOf: [bare, ...objects] } as JsonSchema } as Schema<never>;
}

/** Adds a check on the whole value. `validate` returns what is wrong with it, if anything. */
export function refined<T>(setting: Schema<T>, validate: (value: T) => string | undefined): Schema<T> {
  const read = (node: Node, location: ValueLocation) => {
    const value = setting.read(node, location);
    const problem = validate(value);
    if (problem) throw new SettingError(node.offset, `"${location.name}" ${problem}.`);
    return value;
  };
  return { ...setting, read };
}

function keyed(
  schemaOf: (key: string) => Schema<unknown> | undefined,
  schema: JsonSchema,
): Schema<Record<string, unknown>> {
  const own = (values: Record<string, unknown> = {}, key: string) =>
    Object.hasOwn(values, key) ? values[key] : undefined;
  const gather = (entries: [string, unknown][]) =>
    Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  return {
    schema: { type: "object", ...schema },
    read: (node, location) =>
      gather(
        properties(node, location).map(({ key, value }) => [
          key,
          schemaOf(key)?.read(value, { ...location, name: nameOf(location.name, key) }),
        ]),
      ),
    merge: (user, repository) => ({
      ...user,
      ...gather(
        Object.entries(repository).map(([key, value]) => {
          const base = own(user, key);
          return [key, base === undefined ? value : (schemaOf(key)?.merge?.(base, value) ?? value)];
        }),
      ),
    }),
    keepSafe(repository, user, name, needsTrust) {
      const kept = gather(
        Object.entries(repository).map(([key, value]) => {
          const setting = schemaOf(key);
          return [key, setting && keepSafe(setting, value, own(user, key), nameOf(name, key), needsTrust)];
        }),
      );
      return Object.keys(kept).length > 0 ? kept : undefined;
    },
  };
}

function properties(node: Node, location: ValueLocation): { key: string; offset: number; value: Node }[] {
  if (node.type !== "object") throw expected(node, location, "an object in braces");
  const seen = new Set<string>();
  return (node.children ?? []).map(({ children, offset }) => {
    const [{ value: key }, value] = children as [Node, Node];
    if (seen.has(key)) {
      throw new SettingError(
        offset,
        `"${nameOf(location.name, key)}" is set twice, so one would be lost. Join the two.`,
      );
    }
    seen.add(key);
    return { key, offset, value };
  });
}

/** A key that contains a dot is written in brackets, so that no two settings share a name. */
function nameOf(parent: string, key: string): string {
  if (parent && /[.[\]]/.test(key)) return `${parent}[${JSON.stringify(key)}]`;
  return parent ? `${parent}.${key}` : key;
}

function unknown(key: string, known: string[], { name }: ValueLocation): string {
  if (known.length === 0) return `There is no setting "${nameOf(name, key)}". Remove it.`;
  const nearest = closestName(key, known);
  const guess = nearest && `Did you mean "${nameOf(name, nearest)}"?`;
  return `There is no setting "${nameOf(name, key)}". ${guess || `The settings here are: ${known.join(", ")}.`}`;
}
