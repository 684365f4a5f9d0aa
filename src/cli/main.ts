#!/usr/bin/env node
import module from "node:module";

// Node 22 and later can keep compiled code between runs, but only for what is imported after this call.
module.enableCompileCache?.();

const { main } = await import("./program.ts");
await main(new URL("commands/", import.meta.url), process.argv.slice(2));
