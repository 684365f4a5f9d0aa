import { expect, test } from "vitest";
import { tool } from "../../../src/index.ts";
import { resultOf, scripting } from "./scripts.ts";

const gives = (value: unknown) => tool({ name: "get", description: "", readOnly: true, run: () => value });

test("tools get real values for placeholders, after a replay and in a later script", async () => {
  const person = { mail: "Write to zoë@example.com.", phone: "+44 20 7946 0000", "ac-12345678": true };
  const sent: unknown[] = [];
  const send = tool({ name: "send", description: "", approval: true, run: (input) => void sent.push(input) });
  const { session, prompts } = await scripting(
    [
      "const person = await tools.get(); await tools.send(person); return person",
      (shown) => `const shown = ${shown}; await tools.send(shown); return shown.mail === (await tools.get()).mail`,
    ],
    { tools: [gives(person), send], personalData: { account: /AC-\d{8}/i } },
  );
  expect((await session.run("Go.")).waiting[0]?.input).toEqual(person);
  await session.approve();
  await session.resume();
  await session.approve();
  expect((await session.resume()).text).toBe("true");
  expect(sent).toEqual([person, person]);
  expect(prompts.at(-1)).toMatch(/Write to \[email:\w{12}\]\..*\[phone:.*\[account:/);
  expect(prompts.join()).not.toMatch(/example\.com|7946 0000|ac-12345678/);
});

test("errors, logs and failed compensations show placeholders too", async () => {
  const refuse = () => Promise.reject(new Error("No mailbox ann@example.com"));
  const tools = [
    tool({ name: "book", description: "", run: () => "booked", compensate: refuse }),
    tool({ name: "send", description: "", run: refuse }),
  ];
  const code =
    "await tools.book(); await tools.send().catch((e) => { console.log([...e.message].join(' ')); throw e })";
  const result = await resultOf(code, { tools, personalData: true });
  const [thrown, compensation] = result.match(/\[email:\w+\]/g) ?? [];
  expect(result).toContain(`could not be taken back: No mailbox ${thrown}`);
  expect(compensation).toBe(thrown);
  expect(result).not.toContain("@");
});

test("phone numbers are hidden in their usual forms, and dates, versions and amounts are not", async () => {
  const phones = ["+1 (202) 555-0143", "(202) 555-0143", "202-555-0143", "+12025550143", "020 7946 0000"];
  const others = ["2026-12-25 13:20", "192.168.100.200", "1,234,567.89", "1766668800000", "react@19.0.1"];
  const result = await resultOf("return tools.get()", { tools: [gives({ phones, others })], personalData: true });
  expect(JSON.parse(result)).toEqual({ phones: phones.map(() => expect.stringMatching(/^\[phone:\w+\]$/)), others });
});

test("a placeholder that was made up reaches no tool", async () => {
  const result = await resultOf("await tools.echo({ to: '[email:000000000000]' })", { personalData: true });
  expect(result).toContain("stands for nothing");
});
