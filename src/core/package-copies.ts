// A process may hold two copies of this package: the command's, and the one that a user's agent imports.

/**
 * Makes `instanceof` accept instances of the same class from another copy of the package. Subclasses are unaffected.
 */
export function shareInstanceOf(own: { prototype: object }, name: string): void {
  const mark = Symbol.for(`perdure.${name}`);
  Object.defineProperty(own.prototype, mark, { value: true });
  Object.defineProperty(own, Symbol.hasInstance, {
    value(this: object, value: unknown) {
      if (this !== own) return Function.prototype[Symbol.hasInstance].call(this, value);
      return typeof value === "object" && value !== null && mark in value;
    },
  });
}

/** Returns one value for all copies of the package. The first one registered wins. */
export function shareGlobally<T>(name: string, value: T): T {
  const all = globalThis as Record<symbol, T>;
  const key = Symbol.for(`perdure.${name}`);
  all[key] ??= value;
  return all[key];
}
