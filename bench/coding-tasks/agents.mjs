// How to start each agent, how to carry on after a kill, and what its JSON Lines mean.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { BENCH, contenders } from "../arena.mjs";

function save(path, settings) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, JSON.stringify(settings));
}

export const AGENTS = {
  perdure({ home, model, baseUrl, window, output }) {
    const options = { contextWindow: window, maxOutputTokens: output };
    save(join(home, ".perdure/config.json"), { models: { [model]: options } });
    const command = [process.env.PERDURE_BIN ?? join(BENCH, "../dist/cli/perdure.cjs")];
    const flags = ["--json", "--session", "task", "--model", model, ...(baseUrl ? ["--base-url", baseUrl] : [])];
    return {
      start: (prompt) => [...command, "run", ...flags, prompt],
      resume: () => [...command, "resume", "task", "--json"],
      isReply: ({ type }) => type === "model.replied",
      isRequest: ({ type }) => type === "model.requested",
      isCall: ({ type }) => type === "call.started",
    };
  },

  pi({ home, model, baseUrl, window, output }) {
    if (!process.env.PI_BIN) contenders();
    const [provider, ...path] = model.split("/");
    const id = path.join("/");
    const own = {
      baseUrl,
      api: "openai-completions",
      apiKey: process.env.PERDURE_API_KEY ? "$PERDURE_API_KEY" : "none",
      models: [{ id, contextWindow: window, maxTokens: output }],
    };
    if (baseUrl) save(join(home, ".pi/agent/models.json"), { providers: { [provider]: own } });
    // By default pi keeps back more of the window than a small model has.
    const compaction = window && { reserveTokens: window / 4, keepRecentTokens: window / 4 };
    save(join(home, ".pi/agent/settings.json"), { compaction });
    const program = process.env.PI_BIN ?? join(BENCH, "node_modules/.bin/pi");
    const command = [program, "--mode", "json", "--provider", provider, "--model", id];
    return {
      start: (prompt) => [...command, prompt],
      // pi carries on only with a message.
      resume: () => [...command, "--continue", "Continue."],
      isReply: ({ type, message }) => type === "message_end" && message.role === "assistant",
      isRequest: ({ type }) => type === "turn_start",
      isCall: ({ type }) => type === "tool_execution_start",
    };
  },
};
