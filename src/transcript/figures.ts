import type { Span } from "./timeline.ts";

/** What was used. Each figure is a plain sum. */
export interface Figures {
  /** In US dollars, of the requests that have a known price. */
  cost: number;
  /** Includes the cached tokens. */
  inputTokens: number;
  cachedTokens: number;
  outputTokens: number;
  /** Model requests that were answered, and how many of them had no known price. */
  requests: number;
  unpriced: number;
  /** Tool calls that ended, however they did. */
  calls: number;
  /** How long the `bash` tool's commands ran. */
  sandboxSeconds: number;
}

export const NO_FIGURES: Readonly<Figures> = {
  cost: 0,
  inputTokens: 0,
  cachedTokens: 0,
  outputTokens: 0,
  requests: 0,
  unpriced: 0,
  calls: 0,
  sandboxSeconds: 0,
};

const NAMES = Object.keys(NO_FIGURES) as (keyof Figures)[];

export function addFigures(total: Figures, more: Partial<Figures>, times = 1): void {
  for (const name of NAMES) total[name] += times * (more[name] ?? 0);
}

export const MEASURES = ["cost", "tokens", "cached", "sandbox", "calls"] as const;
export type Measure = (typeof MEASURES)[number];

/** The one number by which a chart draws figures, and a list ranks them. */
export function amountOf(figures: Figures, measure: Measure): number {
  switch (measure) {
    case "tokens":
      return figures.inputTokens + figures.outputTokens;
    case "cached":
      return figures.cachedTokens / (figures.inputTokens || 1);
    case "sandbox":
      return figures.sandboxSeconds;
    case "cost":
    case "calls":
      return figures[measure];
  }
}

/** What a span that has ended adds. A child adds nothing here, since its own log counts its work. */
export function figuresOf(span: Span): Partial<Figures> | undefined {
  if (span.kind === "model" && span.usage) {
    const { cost, inputTokens, outputTokens } = span.usage;
    return { ...span.usage, requests: 1, unpriced: Number(cost === undefined && inputTokens + outputTokens > 0) };
  }
  if (span.kind !== "call" || span.callKind !== "tool") return undefined;
  return { calls: 1, sandboxSeconds: span.name === "bash" ? span.ran / 1000 : 0 };
}
