#!/usr/bin/env node
// Every command, as modules. Each is a file in commands/, which is loaded only when it is needed.

import { readdirSync } from "node:fs";
import { main } from "./program.ts";

const folder = new URL("commands/", import.meta.url);
const commands = readdirSync(folder).map((file) => [
  file.replace(/\.js$/, ""),
  () => import(new URL(file, folder).href),
]);
await main(Object.fromEntries(commands), process.argv.slice(2));
