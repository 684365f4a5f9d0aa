// What has been released: stored sessions keep opening, and programs keep working.
import { copyFileSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { open } from "../../dist/index.js";
import { FORMAT } from "../../src/core/events.ts";
import { PROJECT, test } from "../support/world.ts";
import { subject } from "./subject.mjs";

const fixture = (name) => join(import.meta.dirname, "fixtures", name);

for (let format = 1; format <= FORMAT; format++) {
  for (const kind of ["store", "export"]) {
    test(`the ${kind} of format ${format} opens whole, and its session goes on`, async ({ world }) => {
      const store = world.path("store.db");
      if (kind === "store") copyFileSync(fixture(`format-${format}.db`), store);
      else await world.perdure("import", fixture(`format-${format}.jsonl`), "--store", store).exits(0);
      await world.perdure("verify", "--store", store).exits(0);

      const effects = [];
      const runtime = await open({ store });
      const session = runtime.session(subject(effects), "kept");
      const sent = readFileSync(fixture(`format-${format}.requests.txt`), "utf8")
        .trim()
        .split("\n");
      for (const [n, request] of sent.entries())
        expect(JSON.stringify((await session.prompt(n + 1)).prompt.messages)).toBe(request);
      expect(await session.send("Read it.", { id: "first" })).toBe(false);
      await session.approve();
      const { text } = await session.resume();
      const projectionOf = async (n) => (await session.prompt(n)).prompt.projection;
      expect(await projectionOf(sent.length + 1)).toBe(await projectionOf(sent.length));
      await runtime.close();
      expect(JSON.parse(text)).toEqual({ ticket: "T-1 日本語", text: "Clerk: paid", verdict: { stars: 5 } });
      expect(effects).toEqual(["pay"]);
    });
  }
}

test("the exports, methods, commands and flags are those of the report", async () => {
  const read = (path) => readFileSync(join(PROJECT, path), "utf8");
  const lines = [];
  for (const [subpath, { default: built }] of Object.entries(JSON.parse(read("package.json")).exports)) {
    if (!built) continue;
    const source = read(built.replace("dist", "src").replace(".js", ".ts"));
    const listed = [...source.matchAll(/^export (?:type )?\{([^}]+)\}/gm)].flatMap(([, names]) =>
      names.match(/\w+(?=\s*(,|$))/g),
    );
    const declared = [...source.matchAll(/^export (?:async )?(?:function|class|const|interface|type) (\w+)/gm)].map(
      ([, name]) => name,
    );
    lines.push(...[...listed, ...declared].map((name) => `${join("perdure", subpath)} ${name}`));
  }
  const runtime = await open({ store: ":memory:" });
  for (const [name, object] of Object.entries({ Runtime: runtime, Session: runtime.attach("s") })) {
    const methods = Object.getOwnPropertyNames(Object.getPrototypeOf(object)).filter(
      (method) => method !== "constructor",
    );
    lines.push(...methods.map((method) => `${name}.${method}`));
  }
  await runtime.close();
  const { Command } = await import("commander");
  const describe = (command, path) => {
    lines.push([path, ...command.options.map(({ long }) => long).sort()].join(" "));
    for (const inner of command.commands) describe(inner, `${path} ${inner.name()}`);
  };
  for (const file of readdirSync(join(PROJECT, "src/cli/commands"))) {
    const command = new Command(file.replace(".ts", ""));
    (await import(join(PROJECT, "src/cli/commands", file))).default(command);
    describe(command, `$ perdure ${command.name()}`);
  }
  await expect(`${lines.sort().join("\n")}\n`).toMatchFileSnapshot("api.txt");
});
