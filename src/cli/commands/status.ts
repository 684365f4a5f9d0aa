import type { Command } from "commander";
import type { Status } from "../../core/result.ts";
import { commandsFor, describeWaiting } from "../advice.ts";
import type { StoreFlags } from "../flags.ts";
import { describeSpan, describeUsage, grouped } from "../format.ts";
import { excerpt, print, printJson, table } from "../output.ts";
import { sessionCommand, withSession } from "../sessions.ts";

export default (command: Command) =>
  sessionCommand(command, "Show a session's state, and what it waits for").action(
    async (name: string, flags: StoreFlags) => {
      const status = await withSession(name, flags, (session) => session.status());
      if (flags.json) return printJson(status);
      await print(table(factsOf(status)));
      const next = commandsFor(name, flags);
      for (const waiting of status.waiting) await print(`\n${describeWaiting(waiting, next)}`);
      if (status.state === "suspended") await print(`\nWork is left. To carry on, run:\n  ${next("resume")}`);
    },
  );

function factsOf(status: Status): string[][] {
  const facts = {
    Session: status.session,
    State: status.archived ? `${status.state}, archived` : status.state,
    Task: status.title,
    Agent: status.agent,
    Model: status.model,
    Workspace: status.workspace,
    Steps: grouped(status.steps),
    Context: `${grouped(status.contextTokens)} tokens`,
    Usage: describeUsage(status.usage),
    Updated: `${describeSpan(Date.now() - status.updatedAt)} ago`,
    Stopped: status.error?.message,
  };
  return Object.entries(facts).flatMap(([label, value]) => (value ? [[label, excerpt(value, 1000)]] : []));
}
