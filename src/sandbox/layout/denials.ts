import { existsSync } from "node:fs";
import { isAbsolute, join, relative, resolve } from "node:path";
import picomatch from "picomatch";
import { escapeParentheses } from "../../policy/wildcard.ts";
import { isWithin, matcher, type Pattern, realPath } from "../protocol/file-rules.ts";
import { walk } from "./walk.ts";

/** Splits a glob of the policy into a real folder and the rest. A relative one applies in each of `roots`. */
export function patternsOf(glob: string, roots: readonly string[], home: string): Pattern[] {
  const trimmed = escapeParentheses(glob).replace(/(?<=.)(\/\*\*)*\/?$/, "");
  const scanned = picomatch.scan(/\/./.test(glob) ? trimmed : `**/${trimmed}`, { nonegate: true });
  const base = scanned.base.replace(/\\(.)/g, "$1").replace(/^~(?=\/|$)/, () => home);
  const under = (name: string) => (isAbsolute(name) ? [name] : roots.map((root) => resolve(root, name)));
  // A file's name may have its accents composed in the other way.
  const otherNormalForms = [base.normalize("NFC"), base.normalize("NFD")]
    .filter((name) => name !== base)
    .flatMap(under);
  return [...under(base), ...otherNormalForms.filter(existsSync)].map((path) => ({
    base: realPath(path),
    glob: scanned.glob,
  }));
}

/** Whether a file goes on matching wherever its folder is moved. */
export const matchesAnywhere = ({ glob }: Pattern) => /^\*\*\/[^/]*$/.test(glob);

/** The topmost paths in `roots` that a pattern covers. A pattern with no wildcard gives its path, present or not. */
export async function pathsMatching(pattern: Pattern, roots: readonly string[]): Promise<string[]> {
  const { base, glob } = pattern;
  if (glob === "") return [base];
  const matches = matcher(pattern);
  const maxDepth = glob.includes("**") ? Number.POSITIVE_INFINITY : glob.split("/").length;
  // A pattern such as `/**/*.pem` is looked for in the workspace, not all over the machine.
  const inner = roots.filter((root) => isWithin(base, root));
  const found = inner.filter(matches);
  for (const start of inner.length > 0 && maxDepth === Number.POSITIVE_INFINITY ? inner : [base]) {
    await walk(start, (path) => {
      if (!matches(path))
        return relative(base, path).split("/").length < maxDepth && path !== join(start, ".git/objects");
      found.push(path);
      return false;
    });
  }
  return found;
}
