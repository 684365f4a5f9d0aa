import type { RequestOutcome } from "./protocol.ts";

/** The only host functions that the isolate can call. They take strings, and trust none of them. */
export interface HostFunctions {
  request(json: string, tool?: string): number;
  print(text: string): void;
  returned(text: string): void;
  threw(text: string): void;
}

/**
 * Sets up a script's globals and starts it. This function's source is evaluated inside QuickJS, so it cannot use
 * anything outside itself. It returns the function that settles the script's requests.
 */
export function guest(host: HostFunctions, names: string[], seed: number[], script: () => Promise<unknown>) {
  const open = new Map<number, { resolve(value: unknown): void; reject(error: Error): void; error: Error }>();
  const request = (input: unknown, tool?: string) =>
    new Promise((resolve, reject) => {
      // Made now, while the stack still shows the script's line.
      open.set(host.request(JSON.stringify(input) ?? "null", tool), { resolve, reject, error: new Error() });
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
  // Text reaches the host as a C string, which ends at a NUL and cannot hold a lone surrogate.
  const toCString = (text: string) => text.replaceAll("\0", "\\0").toWellFormed();
  const log = (...values: unknown[]) => host.print(toCString(`${values.map(show).join(" ")}\n`));

  // `forEach` drops the promises of an async callback, and QuickJS does not report unhandled rejections.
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
    .then((value) => host.returned(value === undefined ? "" : toCString(show(value))))
    .catch((error) => host.threw(toCString(describe(error))))
    .catch(() => host.threw("It threw a value that cannot be shown."));

  return (id: number, json?: string, code?: string) => {
    const pending = open.get(id);
    open.delete(id);
    const value = json === undefined ? undefined : JSON.parse(json);
    if (code === undefined) pending?.resolve(value);
    else pending?.reject(Object.assign(pending.error, { message: value, code }));
  };
}

/** An outcome, as the arguments of the function that `guest` returns. */
export const argumentsOf = (outcome: RequestOutcome) =>
  outcome.error === undefined ? [outcome.id, outcome.json] : [outcome.id, JSON.stringify(outcome.error), outcome.code];
