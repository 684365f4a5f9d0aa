import type { Command } from "commander";
import type { Prompt } from "../../context/prompt.ts";
import { textOf } from "../../core/content.ts";
import { requestBody } from "../../models/index.ts";
import { PROVIDERS } from "../../models/providers.ts";
import type { Session } from "../../runtime/session.ts";
import { count, type StoreFlags } from "../flags.ts";
import { counted, grouped } from "../format.ts";
import { excerpt, print, printJson, table } from "../output.ts";
import { sessionCommand, withSession } from "../sessions.ts";

export default (command: Command) =>
  sessionCommand(command, "Show what fills a model request, or with --json its exact body")
    .option("--step <n>", "which request, from 1 (default: the latest)", count)
    .action(async (name: string, flags: StoreFlags & { step?: number }) => {
      const { model, prompt } = await withSession(name, flags, async (session) =>
        session.prompt(flags.step ?? (await requestsOf(session))),
      );
      // A model that a program made has no wire of ours, and was handed the prompt itself.
      const hasWire = Object.hasOwn(PROVIDERS, model.split("/")[0] ?? "");
      if (flags.json) return hasWire ? print(await requestBody(model, prompt)) : printJson(prompt);
      const sizes = [...sizesOf(prompt)].sort(([, one], [, other]) => other - one);
      const total = sizes.reduce((sum, [, size]) => sum + size, 0);
      const rows = sizes.map(([part, size]) => [part, grouped(size), `${Math.round((100 * size) / total)}%`]);
      await print(`${excerpt(model)}: ${counted(prompt.messages.length, "message")}, ${counted(total, "character")}\n`);
      await print(table([["PART", "CHARACTERS", "SHARE"], ...rows]));
    });

async function requestsOf(session: Session): Promise<number> {
  let requests = 0;
  for await (const { type } of session.events()) if (type === "model.requested") requests++;
  return requests;
}

function sizesOf({ setup, messages }: Prompt): Map<string, number> {
  const sizes = new Map<string, number>();
  const add = (part: string, text: string) => text && sizes.set(part, (sizes.get(part) ?? 0) + text.length);
  const tools = new Map<string, string>();
  add("instructions", setup.instructions);
  for (const definition of setup.tools) add("tool definitions", JSON.stringify(definition));
  for (const message of messages) {
    if (message.role === "results") {
      for (const { id, parts } of message.results) add(`results of ${tools.get(id)}`, textOf(parts));
    } else add(message.role === "user" ? "messages and notes" : "replies", textOf(message.parts));
    for (const { id, name, input } of message.role === "assistant" ? message.calls : []) {
      tools.set(id, excerpt(name));
      add("calls", JSON.stringify(input));
    }
  }
  return sizes;
}
