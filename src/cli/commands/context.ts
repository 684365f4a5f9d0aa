import type { Command } from "commander";
import { analyseContext, type ContextAnalysis } from "../../context/analysis.ts";
import { isBuiltIn } from "../../host/models.ts";
import { requestBody } from "../../models/index.ts";
import { eventsOf } from "../../transcript/session-api.ts";
import { count, type StoreFlags } from "../flags.ts";
import { formatNumber, pluralise } from "../format.ts";
import { excerpt, print, printJson, table } from "../output.ts";
import { sessionCommand, withSession } from "../sessions.ts";

export default (command: Command) =>
  sessionCommand(command, "Show a model request's token use and cache misses, or with --json its body")
    .option("--step <n>", "which request, from 1 (default: the latest)", count)
    .action((name: string, flags: StoreFlags & { step?: number }) =>
      withSession(name, flags, async (session) => {
        const events = await eventsOf(session);
        const latest = events.filter(({ type }) => type === "model.requested").length;
        // This also refuses a number that the session has no request for.
        const { model, prompt } = await session.prompt(flags.step ?? (latest || 1));
        if (!flags.json) return print(describe(analyseContext(events, flags.step)));
        // A custom model has no known request body, so print the prompt that it was given.
        return isBuiltIn(model) ? print(await requestBody(model, prompt)) : printJson(prompt);
      }),
    );

function describe({ request, requests, model = "", tokens, counted: exact, parts, breaks }: ContextAnalysis): string {
  const size = `${exact ? "" : "about "}${pluralise(tokens, "token")}`;
  const shares = parts.map((part) => [
    excerpt(part.name),
    formatNumber(part.tokens),
    `${Math.round((100 * part.tokens) / tokens)}%`,
  ]);
  const causes = breaks.map(({ request, uncachedTokens, reason }) => [
    String(request),
    uncachedTokens === undefined ? "" : formatNumber(uncachedTokens),
    excerpt(reason, 200),
  ]);
  return [
    `Request ${request} of ${requests}, to ${excerpt(model)}: ${size}`,
    table([["PART", "TOKENS", "SHARE"], ...shares]),
    causes.length
      ? table([["REQUEST", "UNCACHED", "WHY THE CACHE WAS LOST"], ...causes])
      : "The prefix has never broken.",
  ].join("\n\n");
}
