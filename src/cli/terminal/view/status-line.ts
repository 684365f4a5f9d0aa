import { visibleWidth } from "@earendil-works/pi-tui";
import type { Usage } from "../../../core/usage.ts";
import { excerpt } from "../../output.ts";
import { clip } from "./layout.ts";
import { bold, dim, magenta, red, yellow } from "./theme.ts";

export interface StatusLineData {
  model?: string;
  sandbox?: string;
  effort?: string;
  planning: boolean;
  acceptsEdits?: boolean;
  contextTokens?: number;
  window?: number;
  windowIsGuess?: boolean;
  usage?: Usage;
}

const thousands = (tokens: number) => (tokens < 1000 ? `${tokens}` : `${Math.round(tokens / 1000)}k`);

/** The status line under the editor. It wraps on a narrow screen. */
export function statusLines(facts: StatusLineData, width: number) {
  const { model, sandbox, planning, contextTokens = 0, window, usage } = facts;
  const share = window && Number.isFinite(window) ? Math.round((100 * contextTokens) / window) : undefined;
  const guess = facts.windowIsGuess ? ` of a guessed ${thousands(window ?? 0)}` : "";
  const context = `context ${thousands(contextTokens)}${share === undefined ? "" : ` (${share}%${guess})`}`;
  const cost = usage?.cost === undefined ? "cost unknown" : `$${usage.cost.toFixed(usage.cost < 1 ? 3 : 2)}`;
  const items = [
    planning && magenta(bold("plan mode")),
    facts.acceptsEdits && yellow("accepting edits"),
    model && dim(excerpt(model)),
    facts.effort && dim(`${facts.effort} effort`),
    sandbox && (sandbox === "off" ? red("sandbox off") : dim(sandbox)),
    // After a new model, flag or summary, the size is unknown until the next reply.
    (contextTokens > 0 || !usage?.inputTokens) && ((share ?? 0) >= 80 ? yellow : dim)(context),
    ...(usage?.inputTokens ? [`${Math.floor((100 * usage.cachedTokens) / usage.inputTokens)}% cached`, cost] : []).map(
      dim,
    ),
  ];
  const lines: string[] = [];
  for (const item of items) {
    if (!item) continue;
    const joined = `${lines.at(-1)}${dim(" · ")}${item}`;
    if (lines.length > 0 && visibleWidth(joined) <= width) lines[lines.length - 1] = joined;
    else lines.push(clip(`  ${item}`, width));
  }
  return lines;
}
