import { onTestFinished, vi } from "vitest";
import type { Message, Prompt, Setup } from "../../src/context/prompt.ts";
import { text } from "../../src/core/content.ts";
import type { Delta } from "../../src/core/events.ts";
import { type ModelOptions, model } from "../../src/models/index.ts";
import { requestWithoutSession } from "../../src/runtime/standalone-request.ts";
import { type Answer, inOrder, startModelServer } from "../support/model-server.ts";

export const KEY = "sk-not-a-real-key";
export const hello: Message = { role: "user", parts: [text("Hello.")] };
export const promptOf = (messages: Message[] = [hello], setup: Partial<Setup> = {}): Prompt => ({
  setup: { instructions: "Be brief.", tools: [], options: {}, ...setup },
  messages,
  session: "s1",
});

export async function connect(id: string, answers: Answer[], options: ModelOptions = {}) {
  const server = await startModelServer(inOrder(...answers));
  const made = model(id, { baseUrl: server.url, apiKey: KEY, ...options });
  const deltas: Delta[] = [];
  const context = {
    purpose: "step",
    step: 3,
    lastTool: "bash",
    signal: new AbortController().signal,
    onDelta: (delta: Delta) => deltas.push(delta),
  };
  return { server, made, deltas, context, ask: (prompt = promptOf()) => requestWithoutSession(made, prompt, context) };
}

/** Until the test ends, no time passes for a retry's wait, or for the few seconds that a look-up is given. */
export function stopTime(): void {
  const uptime = process.uptime();
  const spies = [
    vi.spyOn(process, "uptime").mockReturnValue(uptime),
    vi.spyOn(AbortSignal, "timeout").mockImplementation(() => new AbortController().signal),
  ];
  onTestFinished(() => {
    for (const spy of spies) spy.mockRestore();
  });
}

export function png(width: number, padding = 0) {
  const header = Buffer.from("89504e470d0a1a0a0000000d494844520000000000000001", "hex");
  header.writeUInt32BE(width, 16);
  return {
    type: "image",
    mediaType: "image/png",
    data: Buffer.concat([header, Buffer.alloc(padding)]).toString("base64"),
  } as const;
}
