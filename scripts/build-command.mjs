// Builds the `perdure` program, and `run` and the interface as a script each, for src/cli/bin/cached-script.ts to load.

import { hash } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { relative, resolve } from "node:path";
import { build } from "esbuild";

/** Parts that the script takes from the package's modules: four are large, and the last imports a user's code. */
const LEFT_OUT = [
  "mcp/index.ts",
  "coding/tools/screen.ts",
  "models/ai-sdk/google.ts",
  "runtime/import.ts",
  "host/agent-module.ts",
];

const leaveOut = {
  name: "leave-out",
  setup({ onResolve }) {
    onResolve({ filter: /\.ts$/ }, ({ kind, resolveDir, path }) => {
      const name = relative("src", resolve(resolveDir, path));
      if (kind !== "dynamic-import" || !LEFT_OUT.includes(name)) return undefined;
      return { path: `../${name.replace(/\.ts$/, ".js")}`, external: true };
    });
  },
};

async function buildScript(name, options) {
  const built = await build({
    ...options,
    entryPoints: [`src/cli/bin/${name}.ts`],
    format: "cjs",
    define: { ...options.define, "import.meta.url": "scriptUrl" },
    plugins: [leaveOut],
    write: false,
  });
  // ASCII is read without decoding, and takes half the memory. esbuild has already escaped all but comments and patterns.
  let script = built.outputFiles[0].text.replace(
    /[^\0-~]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  // V8 cannot restore a cached script's own `import()`, so the script is handed a function for that.
  for (const { path, kind } of Object.values(built.metafile.outputs)[0].imports) {
    if (kind === "dynamic-import") script = script.replaceAll(`import("${path}")`, `importModule("${path}")`);
  }
  mkdirSync("dist/cli", { recursive: true });
  writeFileSync(`dist/cli/${name}.script.cjs`, `(function (require, module, importModule, scriptUrl) {\n${script}})\n`);
  return { built, script };
}

export async function buildCommand(options) {
  const [run, terminal] = await Promise.all(["run", "interface"].map((name) => buildScript(name, options)));
  await build({
    ...options,
    entryPoints: ["src/cli/bin/perdure.ts"],
    outfile: "dist/cli/perdure.cjs",
    format: "cjs",
    external: ["./main.js"],
    define: { SCRIPT_HASH: JSON.stringify(hash("sha256", run.script + terminal.script).slice(0, 16)) },
  });
  // The interface holds all that `run` does.
  return terminal.built;
}
