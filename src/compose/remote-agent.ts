import { messageOf, PerdureError } from "../core/errors.ts";
import { strict } from "../core/options.ts";
import type { ToolContext } from "../tools/context.ts";
import { type Tool, workflow } from "../tools/tool.ts";
import type { WorkflowContext } from "../tools/workflow.ts";
import type { RemoteMessage, RemoteTask } from "./a2a-client.ts";

const FIRST_POLL_MS = 500;
const LAST_POLL_MS = 60_000;
/** With the growing delay, this many failed polls in a row take a quarter of an hour or more. */
const MAX_FAILED_POLLS = 20;

export interface RemoteAgentOptions {
  /** The tool's name. */
  name: string;
  /** Tells the model what the agent is for. The agent card's description is untrusted, so it is not used. */
  description: string;
  /** The agent's origin, or the URL of its card. */
  url: string;
  /** Sent to that origin only, and never logged. */
  headers?: Record<string, string> | ((ctx: ToolContext) => Record<string, string> | Promise<Record<string, string>>);
  /**
   * For a message that may or may not have arrived. `"retry"` is safe if the agent deduplicates message ids, as Perdure
   * does.
   */
  recovery?: "ask" | "retry";
  approval?: boolean;
}

/** A tool that gives a task to an agent on another server, by A2A, and waits for it durably. Its results are untrusted. */
export function remoteAgent(options: RemoteAgentOptions): Tool<Record<string, unknown>, RemoteTask> {
  const { name, description, url, headers = {}, recovery = "ask", approval } = options;
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) {
    throw new PerdureError("invalid-tool", `The tool "${name}" needs the http or https URL of its agent.`);
  }
  const connect = async (ctx: ToolContext) => {
    const { RemoteAgent } = await import("./a2a-client.ts");
    return RemoteAgent.connect(url, typeof headers === "function" ? await headers(ctx) : headers, ctx.signal);
  };

  async function run(message: RemoteMessage, ctx: WorkflowContext): Promise<RemoteTask> {
    let task = await ctx.step("send", async (step) => (await connect(step)).send(message, step.idempotencyKey), {
      recovery,
      async compensate({ taskId }, step) {
        if (taskId) await (await connect(step)).cancel(taskId);
      },
    });
    for (let polls = 0, failures = 0; task.state === "working"; polls++) {
      const { taskId = "" } = task;
      await ctx.sleep(Math.min(FIRST_POLL_MS * 1.5 ** polls, LAST_POLL_MS), { task: taskId });
      try {
        task = await ctx.step("poll", async (step) => (await connect(step)).poll(taskId), { recovery: "retry" });
        failures = 0;
      } catch (error) {
        if (++failures < MAX_FAILED_POLLS) continue;
        return { ...task, state: "unknown", text: `The task may still be running. ${messageOf(error)}` };
      }
    }
    return task;
  }

  return workflow({
    name,
    description,
    approval,
    input: strict({
      type: "object",
      properties: {
        message: { type: "string", minLength: 1, description: "The task in full. The agent sees nothing else" },
        contextId: { type: "string", description: "From an earlier result, to go on with that conversation" },
        taskId: { type: "string", description: "From a result whose state is input-required, to answer it" },
      },
      required: ["message"],
      additionalProperties: false,
    }),
    traits: { untrusted: true, sends: true },
    run: (input, ctx) => run(input as RemoteMessage, ctx),
  });
}
