import { onTestFinished, vi } from "vitest";
import { type CodingOptions, codingAgent } from "../../../src/coding/index.ts";
import { textOf } from "../../../src/core/content.ts";
import { open } from "../../../src/index.ts";
import { scriptedModel } from "../../../src/testing/index.ts";
import type { World } from "../../support/world.ts";

export type Call = [name: string, input: Record<string, unknown>];

/** A session of the real coding agent. Each turn makes the calls that it is given, one a step, and then answers. */
export async function codingSession(world: World, options: CodingOptions = {}, name = "s") {
  vi.stubEnv("HOME", world.home);
  const queue: Call[] = [];
  const model = scriptedModel(() => {
    const call = queue.shift();
    return call ? { calls: [{ name: call[0], input: call[1] }] } : { text: "Done." };
  });
  const agent = codingAgent({ model, workspace: world.workspace, home: world.env.PERDURE_HOME, ...options });
  const runtime = await open({ store: ":memory:", agents: [agent] });
  onTestFinished(async () => {
    await runtime.close();
    vi.unstubAllEnvs();
  });
  const session = runtime.session(agent, name);

  /** Gives what was new in the turn: notes for the model, notices for the user, and the calls' results. */
  async function turn(...calls: Call[]) {
    queue.push(...calls);
    const seen = { notes: "", notices: "", results: [] as string[] };
    const { status, error } = await session.run("Go on.", {
      onEvent(event) {
        if (event.type === "note.added") seen.notes += `${textOf(event.content)}\n`;
        if (event.type === "call.finished") seen.results.push(textOf(event.content));
        if (event.type === "delta" && event.kind === "notice") seen.notices += `${event.text}\n`;
      },
    });
    if (status !== "completed") throw new Error(`The turn is ${status}: ${error?.message}`);
    return seen;
  }
  return { agent, session, turn };
}
