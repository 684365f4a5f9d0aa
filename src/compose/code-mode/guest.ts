import type { Outcome } from "./protocol.ts";

/** The only functions that cross into the isolate. They take text, and trust none of it. */
export interface Doors {
  request(json: string, tool?: string): number;
  print(text: string): void;
  returned(text: string): void;
  threw(text: string): void;
}

/**
 * Gives a script its globals, and starts it. The source of this function is evaluated inside QuickJS, so it can use
 * nothing from around it. It returns the function that settles the script's requests.
 */
export function guest(doors: Doors, names: string[], seed: number[], script: () => Promise<unknown>) {
  const open = new Map<number, { resolve(value: unknown): void; reject(error: Error): void; error: Error }>();
  const request = (input: unknown, tool?: string) =>
    new Promise((resolve, reject) => {
      // Made now, while the stack still shows the script's line.
      open.set(doors.request(JSON.stringify(input) ?? "null", tool), { resolve, reject, error: new Error() });
    });

  const describe = (error: unknown): string => {
    if (!(error instanceof Error)) return show(error);
    const line = /script\.js:(\d+)/.exec(error.stack ?? "")?.[1];
    return `${error.name}: ${error.message}${line ? ` (line ${line})` : ""}`;
  };
  const plain = (_: string, value: unknown) => {
    if (value instanceof Error) return describe(value);
    if (value instanceof Map || value instanceof Set) return [...value];
    return typeof value === "bigint" ? `${value}` : value;
  };
  const show = (value: unknown): string => {
    if (value instanceof Error) return describe(value);
    return typeof value === "object" ? String(JSON.stringify(value, plain)) : String(value);
  };
  // Text crosses a door as a C string, which would end at a NUL, and cannot hold half of a surrogate pair.
  const whole = (text: string) => text.replaceAll("\0", "\\0").toWellFormed();
  const log = (...values: unknown[]) => doors.print(whole(`${values.map(show).join(" ")}\n`));

  // `forEach` drops the promises of an async callback, and QuickJS does not tell of a rejection that nothing handles.
  const report = (error: unknown) => log(`An async callback of forEach failed. ${describe(error)}`);
  for (const { prototype } of [Array, Map, Set]) {
    const forEach: (visit: (...values: unknown[]) => void) => void = prototype.forEach;
    prototype.forEach = function (this: unknown, visit: (...values: never[]) => unknown, self?: unknown) {
      forEach.call(this, (...values) => {
        const result = Reflect.apply(visit, self, values);
        if (result instanceof Promise) result.catch(report);
      });
    };
  }

  // The Small Fast Counter generator.
  let [a = 0, b = 0, c = 0, counter = 0] = seed;
  Math.random = () => {
    const next = (a + b + counter++) | 0;
    [a, b, c] = [b ^ (b >>> 9), (c + (c << 3)) | 0, (((c << 21) | (c >>> 11)) + next) | 0];
    return (next >>> 0) / 2 ** 32;
  };

  const known = Object.fromEntries(names.map((name) => [name, (input: unknown = {}) => request(input, name)]));
  const missing = (name: string) => () => {
    throw new Error(`There is no tool named "${name}". Look for one with find_tools.`);
  };
  const get = (_: unknown, name: string) => (name in known || name === "then" ? known[name] : missing(name));
  Object.assign(globalThis, {
    tools: new Proxy(known, { get }),
    sleep: (duration: unknown) => request(duration ?? 0),
    console: { log, info: log, warn: log, error: log, debug: log },
  });

  script()
    .then((value) => doors.returned(value === undefined ? "" : whole(show(value))))
    .catch((error) => doors.threw(whole(describe(error))))
    .catch(() => doors.threw("It threw a value that cannot be shown."));

  return (id: number, json?: string, code?: string) => {
    const asker = open.get(id);
    open.delete(id);
    const value = json === undefined ? undefined : JSON.parse(json);
    if (code === undefined) asker?.resolve(value);
    else asker?.reject(Object.assign(asker.error, { message: value, code }));
  };
}

/** An outcome, as the arguments of the function that `guest` returns. */
export const argumentsOf = (outcome: Outcome) =>
  outcome.error === undefined ? [outcome.id, outcome.json] : [outcome.id, JSON.stringify(outcome.error), outcome.code];
