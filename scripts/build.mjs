// Bundles each entry point, sharing chunks between them: a few large files load faster than many small ones.

import { rmSync } from "node:fs";
import { build } from "esbuild";
import { globSync } from "tinyglobby";

rmSync("dist", { recursive: true, force: true });
await build({
  entryPoints: globSync([
    "src/index.ts",
    "src/{coding,testing,mcp,observe,cluster,server,client}/index.ts",
    "src/cli/main.ts",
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
