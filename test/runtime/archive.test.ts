import { expect, test } from "vitest";
import { PROJECTION } from "../../src/context/conversation.ts";
import { type Draft, draft } from "../../src/core/events.ts";
import { agent, open } from "../../src/index.ts";
import { exportSession } from "../../src/runtime/export.ts";
import { importSession } from "../../src/runtime/import.ts";
import { eraseEvents } from "../../src/store/erasure.ts";
import { openStore } from "../../src/store/index.ts";
import type { NewSession, SessionRow } from "../../src/store/store.ts";
import { verify } from "../../src/store/verify.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { logged, message } from "../store/conversation.ts";

const options = { tenant: "acme", now: 5 };
const inbox = [{ key: "taken" }, { key: "untaken", body: JSON.stringify(message("Unread.")) }];
const family = () => [
  logged("a", [message("secret"), message(`日本語\u2028\0${"large ".repeat(9000)}`)], { wakeAt: 99, workspace: "/w" }),
  logged("b", [message("Sum them.")], { parent: "ida", inbox }),
];

async function exported(sessions: NewSession[] = family(), erase: number[] = []) {
  const store = await openStore(":memory:");
  await store.create(sessions);
  const root = (await store.find("default", { name: "a" })) as SessionRow;
  await eraseEvents(store, root, erase);
  const lines: string[] = [];
  for await (const line of exportSession(store, root)) lines.push(line);
  return lines;
}

async function refusal(lines: string | string[]) {
  const store = await openStore(":memory:");
  const error = await importSession(store, lines, options).catch((error) => error);
  expect(await store.list({ limit: 9 })).toEqual([]);
  return `${error.code}: ${error.message}`;
}

test("a session moves with its children, timer, inbox and used keys, but not its workspace", async () => {
  const sessions = family();
  const store = await openStore(":memory:");
  expect(await importSession(store, await exported(sessions, [2]), { ...options, name: "moved" })).toBe("moved");
  const root = (await store.find("acme", { name: "moved" })) as SessionRow;
  expect([root.wakeAt, root.workspace]).toEqual([99, undefined]);
  expect(await verify(store, root)).toMatchObject({ events: 4, erased: 1 });
  expect(await store.read(root, 2)).toMatchObject([sessions[0]?.events[2], { type: "session.imported" }]);
  const [child] = (await store.list({ parent: root.id, limit: 9 })) as [SessionRow];
  expect(await store.inbox(child)).toEqual([inbox[1]]);
  expect(await store.post({ to: child, key: "taken", body: "{}" })).toBe(false);
});

test("an unread note, rewind or wake-up moves too", async () => {
  const entries = [
    draft("context.replaced", { cause: "rewound", to: 1 }),
    draft("note.added", {}, [{ type: "text", text: "The job has ended." }]),
    draft("turn.started", {}),
  ];
  const unread = entries.map((entry) => ({ key: entry.type, body: JSON.stringify(entry) }));
  const store = await openStore(":memory:");
  await importSession(store, await exported([logged("a", [], { inbox: unread })]), options);
  expect(await store.inbox((await store.find("acme", { name: "a" })) as SessionRow)).toEqual(unread);
});

test("an imported session gets a name that it can be opened by, or is not stored", async () => {
  const runtime = await open({ store: ":memory:" });
  await expect(runtime.import(await exported(), { name: "n".repeat(150) })).rejects.toThrow("cannot name a session");
  const session = await runtime.import(await exported(), { name: "cafe\u0301" });
  expect(await session.status()).toMatchObject({ session: "caf\u00e9" });
  await runtime.close();
});

test("a byte order mark, CRLF and blank lines change nothing", async () => {
  const file = `\ufeff${(await exported()).join("\r\n\r\n")}\r\n`;
  expect(file).not.toContain("\u2028");
  expect(await importSession(await openStore(":memory:"), file, options)).toBe("a");
});

test("a file that is torn, or lacks any line, stores nothing", async () => {
  const lines = await exported();
  for (const at of lines.keys()) {
    expect(await refusal(lines.slice(0, at))).toMatch(/^invalid-export/);
    expect(await refusal(lines.toSpliced(at, 1))).toMatch(/^invalid-export/);
    expect(await refusal(lines.with(at, lines[at]?.slice(0, -3) ?? ""))).toMatch(`line ${at + 1} is cut short`);
  }
});

test("what is wrong with a file is named", async () => {
  const file = (await exported()).join("\n");
  expect(await refusal(file.replace("secret", "public"))).toMatch("event 2, which does not match its hash");
  expect(await refusal(file.replace('"version":1', '"version":9'))).toMatch(/^newer-format/);
  expect(await refusal(file.replace('"id":"ida"', '"id":"../a"'))).toMatch("line 2 is not a well-formed");
  expect(await refusal(Buffer.from(file, "utf16le").toString())).toMatch("UTF-16");
  const only = (event: object) => exported([logged("a", [event as Draft])]);
  expect(await refusal(await only({ type: "model.replied", data: {} }))).toMatch("malformed model.replied");
  expect(await refusal(await only({ type: "mind.read", data: {} }))).toMatch(/^newer-format.*mind\.read/);
});

test("a name that is taken, or a second copy, is refused", async () => {
  const [store, lines] = [await openStore(":memory:"), await exported()];
  await store.create([logged("a", [], { tenant: "acme", id: "other" })]);
  await expect(importSession(store, lines, options)).rejects.toThrow('The name "a" is taken');
  await importSession(store, lines, { ...options, name: "first" });
  await expect(importSession(store, lines, { ...options, name: "second" })).rejects.toThrow(/as "first".*fork/);
});

test("a session whose prompts a newer version made can be read, but is not resumed", async () => {
  const projection = PROJECTION + 1;
  const config = draft("config.changed", { agent: "ops", model: "scripted/model", projection, limits: {} });
  const runtime = await open({ store: ":memory:" });
  await runtime.store.create([logged("a", [config, message("Go.")])]);
  const session = runtime.session(agent({ name: "ops", model: scriptedModel(() => ({ text: "Done." })) }), "a");
  await expect(session.resume()).rejects.toMatchObject({ code: "newer-format" });
  expect(await session.status()).toMatchObject({ state: "suspended", steps: 0 });
  await runtime.close();
});
