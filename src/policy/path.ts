import { posix } from "node:path";
import picomatch from "picomatch";
import type { Subject } from "./permission.ts";
import type { Target } from "./target.ts";
import { escapeParentheses } from "./wildcard.ts";

/** A glob that matches only this path. */
export const escapeGlob = (path: string) => path.replace(/[\\*?[\]{}()!+@|"^$]/g, "\\$&");

/** As in `.gitignore`: a pattern with no slash applies at any depth, and one that names a folder covers all in it. */
export function pathTarget({ path, root, access }: Subject & { kind: "path" }, home: string): Target {
  const within = (start: string, pattern: string) => {
    const name = pattern.replace(/(?<=.)\/+$/, "");
    const [base, rest] = /^~(\/|$)/.test(name)
      ? [home, `.${name.slice(1)}`]
      : [start, name.includes("/") ? name : `**/${name}`];
    const glob = posix.resolve("/", escapeGlob(base), escapeParentheses(rest)).normalize();
    // A line break in a name would otherwise slip past `**`.
    return picomatch([glob, posix.join(glob, "**")], { dot: true, nonegate: true, flags: "s" })(path.normalize());
  };
  const relative = posix.relative(root, path);
  const inside = !/^\.\.(\/|$)/.test(relative);
  return {
    label: inside ? relative || "." : path,
    access,
    restrictedBy: (pattern) => within(!inside && /^(\*\*\/|[^/]*\/?$)/.test(pattern) ? "/" : root, pattern),
    allowedBy: (pattern) => within(root, pattern),
    // Rules are trimmed, so no rule can name a file that ends in white space.
    suggestion: /\s$/.test(path) ? undefined : escapeGlob(inside ? `./${relative}` : path),
  };
}
