import { expect } from "vitest";
import { agent, open, type Store } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";

/** One file, sent with different words and names, is one blob for as long as any session holds it. */
export async function expectOneBlobPerFile(store: Store, countBlobs: () => number | Promise<number>): Promise<void> {
  const runtime = await open({ store });
  const reader = agent({ name: "reader", model: scriptedModel(() => ({ text: "Read." })) });
  const data = Buffer.alloc(9000).toString("base64");
  const messageOf = (name: string) => [
    { type: "text", text: `Read ${name}.` } as const,
    { type: "file", mediaType: "application/zip", name, data } as const,
  ];
  for (const name of ["a", "b"]) await runtime.session(reader, name).run(messageOf(name), { context: { name } });
  expect(await countBlobs()).toBe(1);
  await runtime.attach("a").delete();
  expect((await runtime.attach("b").transcript())[0]).toMatchObject({ parts: messageOf("b") });
  let exported = "";
  for await (const line of runtime.attach("b").export()) exported += line;
  expect(exported).toContain(JSON.stringify(messageOf("b")).slice(0, -1));
  await runtime.attach("b").delete();
  expect(await countBlobs()).toBe(0);
  await runtime.close();
}
