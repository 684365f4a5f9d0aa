#!/usr/bin/env node
// The `perdure` program. It is built as CommonJS, since Node's loader of modules takes a while to start.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { perdureHome } from "../../settings/home.ts";
import { loadScript } from "./cached-script.ts";

/** Names this build of the scripts. The build fills it in. */
declare const SCRIPT_HASH: string;

const MODULES = "./main.js";

// The cache goes where no sandbox can write. Node's default, the temporary folder, is not such a place.
const cache = join(perdureHome(), "compiled");
const args = process.argv.slice(2);
const [first = "chat"] = args;
// A flag or a sentence starts the terminal interface. A single word may be any command, or a typo for one.
const isInterface = /^(chat$|attach$|agents$|-)|\s/.test(first);

// A user's agent imports the package's modules anyway, so the script would save nothing.
if ((first === "run" || isInterface) && !args.some((arg) => /^(--agent\b|--help$|-h$|--version$|-V$)/.test(arg))) {
  const name = isInterface ? "interface" : "run";
  const script = loadScript(join(__dirname, `${name}.script.cjs`), cache, SCRIPT_HASH, name);
  void (script as typeof import("./run.ts")).run(args);
} else {
  // Node 22 and later can do the same for modules.
  if (existsSync(perdureHome())) process.getBuiltinModule("node:module").enableCompileCache?.(cache);
  void import(MODULES);
}
