import type { Command } from "commander";
import { FORECAST_NAMESPACES, type Forecast, forecast } from "../../coding/forecast.ts";
import type { Event } from "../../core/events.ts";
import type { Status } from "../../core/result.ts";
import type { Session } from "../../index.ts";
import { eventsOf } from "../../transcript/session-api.ts";
import { stackLines } from "../event-line.ts";
import type { StoreFlags } from "../flags.ts";
import { describeAge, describeCost, describeState, describeUsage, formatNumber } from "../format.ts";
import { commandsFor, describeWaiting } from "../next-commands.ts";
import { excerpt, print, printJson, table } from "../output.ts";
import { sessionCommand, withHost } from "../sessions.ts";

export default (command: Command) =>
  sessionCommand(command, "Show a session's state, and what it waits for").action(
    async (name: string, flags: StoreFlags) => {
      const [status, estimate, stack] = await withHost(flags, async (host) => {
        const estimate = await forecastOf(host.attach(name));
        const status = await host.session(name).status();
        return [status, estimate, status.error?.code === "call-error" ? await stackOf(host.attach(name)) : []] as const;
      });
      if (flags.json) return printJson({ ...status, forecast: estimate });
      await print(table(factsOf(status, estimate)));
      if (stack.length) await print(stack.join("\n"));
      const next = commandsFor(name, flags);
      for (const waiting of status.waiting) await print(`\n${describeWaiting(waiting, next)}`);
      if (status.state === "suspended") await print(`\nWork is left. To continue, run:\n  ${next("resume")}`);
    },
  );

/** Where the error that ended the last turn was first thrown. */
async function stackOf(session: Session): Promise<string[]> {
  const failures = new Map<string, Event<"call.finished" | "call.returned">>();
  for await (const event of session.events()) {
    if (event.type === "turn.started") failures.clear();
    if (event.type !== "call.finished" && event.type !== "call.returned") continue;
    if (event.data.status === "error" && !failures.has(event.data.call)) failures.set(event.data.call, event);
  }
  const chain = [...failures.values()].slice(-1);
  for (const { data } of chain) {
    const cause = failures.get(data.causes?.[0] ?? "");
    if (cause && !chain.includes(cause)) chain.push(cause);
  }
  return chain.map(stackLines).findLast((lines) => lines.length) ?? [];
}

/** Reads the whole log only if the session has a todo or feature list. */
async function forecastOf(session: Session): Promise<Forecast | undefined> {
  const lists = await Promise.all(FORECAST_NAMESPACES.map((namespace) => session.recall(namespace)));
  return lists.some(Boolean) ? forecast(await eventsOf(session)) : undefined;
}

function describeForecast({ list, done, left, tokens, cost }: Forecast): string {
  const price = cost ? `${describeCost(cost.low)} to ${describeCost(cost.high)}` : "cost unknown";
  const basis = done ? "" : " (a rough guess, with none done yet)";
  return `${left} of ${done + left} ${list} left: ${price}, ${formatNumber(tokens.low)} to ${formatNumber(tokens.high)} tokens${basis}`;
}

function factsOf(status: Status, estimate?: Forecast): string[][] {
  const facts = {
    Session: status.session,
    State: status.archived ? `${describeState(status)}, archived` : describeState(status),
    Task: status.title,
    Agent: status.agent,
    Version: status.version,
    Model: status.model,
    Workspace: status.workspace,
    Steps: formatNumber(status.steps),
    Context: status.contextTokens && `${formatNumber(status.contextTokens)} tokens`,
    Usage: describeUsage(status.usage),
    Forecast: estimate && describeForecast(estimate),
    Updated: describeAge(status.updatedAt),
    Stopped: status.error?.message,
  };
  return Object.entries(facts).flatMap(([label, value]) => (value ? [[label, excerpt(value, 1000)]] : []));
}
