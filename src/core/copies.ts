// A process may hold two copies of this package: the command's, and the one that a user's agent imports.

/** Makes `instanceof` true of what another copy's class of this name made. Subclasses keep the usual meaning. */
export function recogniseCopies(own: { prototype: object }, name: string): void {
  const mark = Symbol.for(`perdure.${name}`);
  Object.defineProperty(own.prototype, mark, { value: true });
  Object.defineProperty(own, Symbol.hasInstance, {
    value(this: object, value: unknown) {
      if (this !== own) return Function.prototype[Symbol.hasInstance].call(this, value);
      return typeof value === "object" && value !== null && mark in value;
    },
  });
}

/** One value for all copies: the first that was given. */
export function sharedByCopies<T>(name: string, value: T): T {
  const all = globalThis as Record<symbol, T>;
  const key = Symbol.for(`perdure.${name}`);
  all[key] ??= value;
  return all[key];
}
