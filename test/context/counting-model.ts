import { onTestFinished } from "vitest";
import { text } from "../../src/core/content.ts";
import {
  type AgentOptions,
  agent,
  content,
  type Event,
  type Model,
  ModelError,
  open,
  type Part,
  type Prompt,
  type Reply,
  recallTool,
  tool,
} from "../../src/index.ts";

export interface Asked {
  purpose: string;
  step: number;
  prompt: Prompt;
  /** The messages, serialised. */
  text: string;
}

export type Said = Partial<Omit<Reply, "usage">>;

export interface Server {
  /** The real window, and the one that the settings claim. */
  window: number;
  claimed?: number;
  bytesPerToken?: number;
  wording?: "named" | "unnamed" | "unknown";
  script(asked: Asked): Said | Promise<Said>;
}

export const say = (words: string): Said => ({ parts: [text(words)] });
export const call = (name: string, ...inputs: object[]): Said => ({
  calls: inputs.map((input) => ({ name, arguments: JSON.stringify(input) })),
});
export const lorem = (length: number, unit = "lorem ipsum ") => unit.repeat(length / unit.length + 1).slice(0, length);

const PICTURE: Part = { type: "image", mediaType: "image/png", data: "AAAA" };

/** Gives `size` characters, with a mark in the middle, and as many pictures as are asked for. */
const emit = tool({
  name: "emit",
  description: "Emits text.",
  input: { type: "object" },
  readOnly: true,
  run(input) {
    const { size = 0, unit, mark = "", fail, images = 0 } = input as Record<string, never>;
    const words = `${lorem(size / 2, unit)}${mark}${lorem(size / 2, unit)}`;
    if (fail) throw new Error(words);
    return content(text(words), ...Array<Part>(images).fill(PICTURE));
  },
});

/** A session whose model counts its prompts and refuses those that are too long, as a server would. */
export async function sessionOn(server: Server, options: Partial<AgentOptions> = {}) {
  const taken: Asked[] = [];
  const refused: Asked[] = [];
  const model: Model = {
    id: "counting/model",
    window: () => server.claimed ?? server.window,
    async reply(prompt, { purpose, step }) {
      const { window, bytesPerToken = 4, wording = "named" } = server;
      const asked = { purpose, step, prompt, text: JSON.stringify(prompt.messages) };
      const pictures = asked.text.split('"image/png"').length - 1;
      const bytes = Buffer.byteLength(JSON.stringify(prompt.setup) + asked.text);
      const inputTokens = Math.ceil(bytes / bytesPerToken) + pictures * 1200;
      if (inputTokens > window) {
        refused.push(asked);
        if (wording === "unknown") throw new ModelError("model-refused", "Bad request.");
        throw new ModelError("context-overflow", "Too long.", { window: wording === "named" ? window : undefined });
      }
      taken.push(asked);
      const usage = { inputTokens, cachedTokens: 0, outputTokens: 1 };
      return { parts: [], calls: [], ...(await server.script(asked)), usage };
    },
  };
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const limits = { steps: 1000, repeats: 1000, failures: 1000 };
  const session = runtime.session(agent({ name: "test", model, tools: [emit, recallTool], limits, ...options }), "s");
  async function events() {
    const all: Event[] = [];
    for await (const event of session.events()) all.push(event);
    return all;
  }
  const summaries = () => taken.filter(({ purpose }) => purpose === "compaction");
  return { session, taken, refused, events, summaries, last: () => taken.at(-1)?.text ?? "" };
}

/** A job of `steps` steps, whose summaries are `summary`. */
export const job =
  (steps: number, work: (step: number) => Said, summary: Server["script"] = () => say("So far, so good.")) =>
  (asked: Asked) => {
    if (asked.purpose !== "step") return summary(asked);
    return asked.step < steps ? work(asked.step) : say("Done.");
  };
