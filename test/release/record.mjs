// Writes the fixtures of a new format: `node test/release/record.mjs <format>`, after a build.
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { open } from "../../dist/index.js";
import { subject } from "./subject.mjs";

const base = join(import.meta.dirname, "fixtures", `format-${Number(process.argv[2])}`);
if (existsSync(`${base}.db`)) throw new Error("That format has its fixtures, and they are never rewritten.");

const requests = [];
const runtime = await open({ store: ":memory:" });
const session = runtime.session(subject([], requests), "kept");
await session.run("Read it.", { id: "first" });
await session.compact();
await session.run("Order it.");
await session.signal("verdict", { stars: 5 });

let lines = "";
for await (const line of session.export()) lines += `${line}\n`;
writeFileSync(`${base}.jsonl`, lines);
writeFileSync(`${base}.requests.txt`, `${requests.map((messages) => JSON.stringify(messages)).join("\n")}\n`);
await runtime.store.backup(`${base}.db`);
await runtime.close();
