import { readFile } from "node:fs/promises";
import { relative, resolve } from "node:path";
import { build } from "esbuild";

/**
 * An esbuild plugin that keeps what a root module imports in one chunk. Left alone, esbuild makes a chunk for each set of
 * entry points that share some code, and with sixty commands a start would load eighty files. So every other module that
 * matches a group is made to import its root, and all entry points share the same.
 */
export async function fewChunks(groups, options) {
  const members = await Promise.all(groups.map(({ root }) => staticImportsOf(root, options)));
  return {
    name: "few-chunks",
    setup({ onLoad }) {
      onLoad({ filter: /\.ts$/ }, async ({ path }) => {
        const name = relative(".", path);
        // A module that a root imports cannot import it back, nor any later root, without making a cycle.
        const first = members.findIndex((group) => group.has(name));
        const roots = groups.slice(0, first < 0 ? undefined : first).filter(({ users }) => users.test(name));
        const imports = roots.map(({ root }) => `\nimport ${JSON.stringify(resolve(root))};`);
        return { contents: (await readFile(path, "utf8")) + imports.join(""), loader: "ts" };
      });
    },
  };
}

async function staticImportsOf(root, options) {
  const { metafile } = await build({ ...options, entryPoints: [root], write: false, metafile: true });
  const reached = new Set([root]);
  for (const file of reached) {
    for (const { path, kind, external } of metafile.inputs[file].imports) {
      if (kind === "import-statement" && !external) reached.add(path);
    }
  }
  return reached;
}
