// Bundles each entry point, sharing chunks between them: a few large files load faster than many small ones.

import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { build } from "esbuild";
import { globSync } from "tinyglobby";

rmSync("dist", { recursive: true, force: true });
await build({
  entryPoints: globSync([
    "src/index.ts",
    "src/{coding,testing,mcp,observe,cluster,server,client}/index.ts",
    "src/cli/main.ts",
    "src/cli/commands/*.ts",
    "src/cli/demo/agent.ts",
  ]),
  outbase: "src",
  outdir: "dist",
  bundle: true,
  splitting: true,
  chunkNames: "chunks/[name]-[hash]",
  packages: "external",
  format: "esm",
  platform: "node",
  target: "node20",
  loader: { ".md": "text" },
  define: { VERSION: JSON.stringify(JSON.parse(readFileSync("package.json", "utf8")).version) },
});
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
mkdirSync("dist/cli/commands", { recursive: true });
// Only a package needs declarations, and they take most of the time.
if (process.argv.includes("--types")) execFileSync("npx", ["--no", "tsc"], { stdio: "inherit" });
