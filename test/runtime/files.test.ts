import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { type AgentOptions, agent, content, type Model, ModelError, open, type Prompt, tool } from "../../src/index.ts";
import { requestBody } from "../../src/models/index.ts";
import { openStore } from "../../src/store/index.ts";
import { loadDriver } from "../../src/store/sqlite/driver.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { expectOneBlobPerFile } from "../store/one-file.ts";
import { pdfOf } from "../support/pdf.ts";

const bill = pdfOf(["Invoice 4217", "Total due 99"]);
const BASE64 = bill.toString("base64");
const file = (data: Buffer, name = "bill.pdf", mediaType = "application/pdf") =>
  ({ type: "file", mediaType, name, data }) as const;

async function sessionOf(options: Partial<AgentOptions> = {}) {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const model = scriptedModel(({ step }) =>
    step || !options.tools ? { text: "Read." } : { calls: [{ name: "fetch" }] },
  );
  return { runtime, session: runtime.session(agent({ name: "a", model, ...options }), "s") };
}

const fetching = (data: Buffer) => [tool({ name: "fetch", description: "", run: () => content(file(data)) })];

test("each API gets a PDF of a message or a result in its own way, and any other model its text", async () => {
  const { session } = await sessionOf({ tools: fetching(bill) });
  await session.run([file(bill)]);
  const copy = await (await sessionOf()).runtime.import(session.export(), { name: "copy" });
  const { prompt } = await copy.prompt(2);
  expect(prompt.messages).toEqual((await session.prompt(2)).prompt.messages);
  expect((await copy.transcript())[0]).toMatchObject({
    parts: [{ type: "file", name: "bill.pdf", data: BASE64, pages: 2 }],
  });

  const url = `data:application/pdf;base64,${BASE64}`;
  const asText = '<file name="bill.pdf">\n[Page 1]\nInvoice 4217\n\n[Page 2]\nTotal due 99\n</file>';
  const forms = {
    "anthropic/claude": {
      type: "document",
      source: { type: "base64", media_type: "application/pdf", data: BASE64 },
      title: "bill.pdf",
    },
    "openai/gpt-5": { type: "input_file", filename: "bill.pdf", file_data: url },
    "openrouter/openai/gpt-5": { type: "file", file: { filename: "bill.pdf", file_data: url } },
    "google/gemini-3": { inlineData: { mimeType: "application/pdf", data: BASE64 } },
    "openrouter/qwen/qwen3": asText,
    "ollama/qwen": asText,
  };
  for (const [id, form] of Object.entries(forms)) {
    const body = (await requestBody(id, prompt)).replace(/,"cache_control":\{[^}]*\}/g, "");
    expect([id, body.split(JSON.stringify(form)).length - 1]).toEqual([id, 2]);
    expect(body.includes("Invoice 4217")).toBe(form === asText);
  }
});

test("past a provider's limit on pages a later PDF goes as text, and the earlier one stays as it was", async () => {
  const { session } = await sessionOf();
  const [first, second] = ["First", "Second"].map((word) => pdfOf(Array(60).fill(word))) as [Buffer, Buffer];
  await session.run([file(first), file(second)]);
  const body = await requestBody("anthropic/claude", (await session.prompt(1)).prompt);
  expect([first.toString("base64"), second.toString("base64"), "Second"].map((one) => body.includes(one))).toEqual([
    true,
    false,
    true,
  ]);
});

test("a server that refuses a PDF is asked again with its text, and the log rebuilds that request", async () => {
  const sent: Prompt[] = [];
  const scripted = scriptedModel(() => ({ text: "Read." }));
  const model: Model = {
    ...scripted,
    async reply(prompt, context) {
      sent.push(prompt);
      if (JSON.stringify(prompt).includes(BASE64))
        throw new ModelError("model-refused", "The PDF specified was not valid.");
      return scripted.reply(prompt, context);
    },
  };
  const { session } = await sessionOf({ model });
  expect((await session.run([file(bill)])).text).toBe("Read.");
  expect(JSON.stringify(sent[1]?.messages)).toContain("Invoice 4217");
  expect((await session.prompt(2)).prompt.messages).toEqual(sent[1]?.messages);
});

test("a PDF too large for the window goes as text", async () => {
  const { session } = await sessionOf({ model: scriptedModel(() => ({ text: "Read." }), { window: 8000 }) });
  expect((await session.run([file(pdfOf(Array(30).fill("Clause")))])).status).toBe("completed");
  expect((await session.prompt(1)).prompt.messages).toMatchObject([
    { parts: [{ text: expect.stringContaining("[Page 30]") }] },
  ]);
});

test("guardrails judge a file's text, and what they take out leaves with the file", async () => {
  const hide = (text: string) => ({ rewrite: text.replace("4217", "****") });
  const guardrails = [{ input: hide, afterCall: ({ output }: { output: string }) => hide(output) }];
  const { session } = await sessionOf({ tools: fetching(bill), guardrails });
  await session.run([file(bill)]);
  let log = "";
  for await (const line of session.export()) log += line;
  expect([log.includes("Invoice 4217"), log.includes(BASE64), log.split("Invoice ****").length > 2]).toEqual([
    false,
    false,
    true,
  ]);
});

test("text files read the same however they were saved, and the model is told of a file that cannot be read", async () => {
  const { session } = await sessionOf();
  const saved = [
    Buffer.from("€,é\nb"),
    Buffer.from("\ufeff€,é\r\nb"),
    Buffer.from("\ufeff€,é\r\nb", "utf16le"),
    Buffer.from("\x80,é\r\nb", "latin1"),
  ];
  const unread = [
    file(Buffer.from("%PDF-1.4 broken")),
    file(pdfOf([""])),
    file(Buffer.from([0, 1]), "a.zip", "application/zip"),
  ];
  await session.run([...saved.map((data) => file(data, "a.csv", "text/csv")), ...unread]);
  const { messages } = JSON.parse(await requestBody("ollama/qwen", (await session.prompt(1)).prompt));
  expect(messages[0].content.split('<file name="a.csv">\n€,é\nb\n</file>')).toHaveLength(5);
  expect(messages[0].content).toMatch(
    /damaged or needs a password.*\n.*as in a scan.*\n.*cannot read application\/zip/,
  );
  const linked = { type: "file", mediaType: "application/pdf", data: "https://example.com/a.pdf" } as const;
  await expect(session.send([linked])).rejects.toThrow(/not a URL/);
});

test("a file is stored once, whatever is sent with it", async () => {
  const folder = mkdtempSync(join(tmpdir(), "files-"));
  const store = await openStore(join(folder, "a.db"));
  const database = new (await loadDriver())(join(folder, "a.db"));
  onTestFinished(async () => {
    database.close();
    await store.close();
    rmSync(folder, { recursive: true });
  });
  await expectOneBlobPerFile(store, () => database.prepare("SELECT key FROM blobs").all().length);
});

test("a data: URL that is not base64 is refused with that cause", () => {
  expect(() => content({ type: "file", mediaType: "text/plain", data: "data:text/plain,Hi" })).toThrow("is not base64");
});
