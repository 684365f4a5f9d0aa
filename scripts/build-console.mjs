// The console is one script and one style sheet, with its libraries built in, so users install nothing for it.

import { build } from "esbuild";

export const CONSOLE_LIBRARIES = ["preact", "marked", "eventsource-parser"];

export const buildConsole = () =>
  build({
    entryPoints: ["console/main.tsx", "console/styles/main.css", "console/*.html", "console/icon.svg"],
    entryNames: "[name]",
    outdir: "dist/console",
    loader: { ".html": "copy", ".svg": "copy" },
    bundle: true,
    minify: true,
    format: "esm",
  });
