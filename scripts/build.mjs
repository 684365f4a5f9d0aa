// Bundles each entry point, sharing chunks between them: a few large files load faster than many small ones.

import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { globSync } from "tinyglobby";
import { buildConsole, CONSOLE_LIBRARIES } from "./build-console.mjs";
import { fewChunks } from "./few-chunks.mjs";

// The terminal library is built in, with what it imports. So it loads as one file, and users are spared its claim to
// need Node 22, on which some package managers refuse to install.
// So is the JSON Schema validator, whose eight files would slow every import.
const BUILT_IN = [
  "@cfworker/json-schema",
  "@earendil-works/pi-tui",
  "get-east-asian-width",
  "marked",
  "marked-cjk-friendly",
];

// What `import "perdure"` and `perdure run` load. The client must run in a browser, and main.ts before all else.
const GROUPS = [
  { root: "src/index.ts", users: /^src\/(?!client|cli\/main)/ },
  { root: "src/cli/commands/run.ts", users: /^src\/cli\/commands/ },
  { root: "src/coding/agent.ts", users: /^src\/coding/ },
];

rmSync("dist", { recursive: true, force: true });
const options = {
  outbase: "src",
  outdir: "dist",
  bundle: true,
  splitting: true,
  chunkNames: "chunks/[name]-[hash]",
  packages: "external",
  alias: Object.fromEntries(BUILT_IN.map((name) => [name, fileURLToPath(import.meta.resolve(name))])),
  format: "esm",
  platform: "node",
  target: "node20",
  loader: { ".md": "text" },
  define: { VERSION: JSON.stringify(JSON.parse(readFileSync("package.json", "utf8")).version) },
};
await build({
  ...options,
  entryPoints: globSync([
    "src/index.ts",
    "src/{coding,testing,mcp,observe,cluster,server,client}/index.ts",
    "src/cli/main.ts",
    "src/cli/commands/*.ts",
    "src/cli/demo/agent.ts",
  ]),
  plugins: [await fewChunks(GROUPS, options)],
});
await buildConsole();
writeFileSync("dist/LICENSES.txt", [...new Set([...BUILT_IN, ...CONSOLE_LIBRARIES])].map(noticeOf).join("\n\n"));
// Programs that run in another process, perhaps on another machine, are one file each with nothing to resolve.
await build({
  entryPoints: globSync("src/**/*.entry.ts"),
  entryNames: "[name]",
  outdir: "dist/programs",
  outExtension: { ".js": ".cjs" },
  bundle: true,
  format: "cjs",
  platform: "node",
  target: "node20",
});
copyFileSync(await bundledWorkflow("src/cluster/workflow.ts"), "dist/programs/workflow.js");
mkdirSync("dist/cli/commands", { recursive: true });
// Only a package needs declarations, and they take most of the time.
if (process.argv.includes("--types")) execFileSync("npx", ["--no", "tsc"], { stdio: "inherit" });

/** A package that ships no licence text is under the MIT License, as this one is, in its author's name. */
function noticeOf(name) {
  const { version, author } = JSON.parse(readFileSync(`node_modules/${name}/package.json`, "utf8"));
  const [file] = globSync(`node_modules/${name}/{LICENSE,license}*`);
  const text = readFileSync(file ?? "LICENSE", "utf8");
  return `== ${name} ${version}\n\n${file ? text : text.replace(/^Copyright .*/m, `Copyright (c) ${author}`)}`;
}

/** Temporal's own bundler takes seconds, so what it makes is kept until the workflow or Temporal changes. */
async function bundledWorkflow(source) {
  const inputs = [source, "node_modules/@temporalio/worker/package.json"].map((path) => readFileSync(path, "utf8"));
  const kept = `node_modules/.cache/workflow-${hash("sha256", inputs.join(""))}.js`;
  if (existsSync(kept)) return kept;
  const { bundleWorkflowCode, DefaultLogger } = await import("@temporalio/worker");
  const { code } = await bundleWorkflowCode({ workflowsPath: resolve(source), logger: new DefaultLogger("ERROR") });
  // The worker insists on a source map. A full one is most of the bundle's size, and names this machine's folders.
  const map = btoa(JSON.stringify({ version: 3, sources: [], names: [], mappings: "" }));
  mkdirSync("node_modules/.cache", { recursive: true });
  writeFileSync(`${kept}.${process.pid}`, code.replace(/(sourceMappingURL=data:\S*?base64,)\S*\s*$/, `$1${map}`));
  renameSync(`${kept}.${process.pid}`, kept);
  return kept;
}
