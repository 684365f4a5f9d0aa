import { homedir } from "node:os";
import type { Status } from "../core/result.ts";
import type { Usage } from "../core/usage.ts";
import { excerpt } from "./output.ts";

/** With commas between thousands. `Intl` would do it, but takes longer to load than a run takes to start. */
export const formatNumber = (number: number) => String(Math.round(number)).replace(/\B(?=(\d{3})+$)/g, ",");

export const pluralise = (number: number, noun: string) => `${formatNumber(number)} ${noun}${number === 1 ? "" : "s"}`;

export function describeUsage({ inputTokens, cachedTokens, outputTokens, cost }: Usage): string {
  if (inputTokens + outputTokens === 0) return "no tokens";
  const share = Math.floor((100 * cachedTokens) / (inputTokens || 1));
  return `${formatNumber(inputTokens)} tokens in (${share}% cached), ${formatNumber(outputTokens)} out, cost ${describeCost(cost)}`;
}

export function describeCost(cost: number | undefined): string {
  if (cost === undefined) return "unknown";
  if (cost > 0 && cost < 0.0001) return "under $0.0001";
  return `$${cost.toFixed(cost > 0 && cost < 1 ? 4 : 2)}`;
}

export function describeBytes(bytes: number): string {
  if (bytes < 1e6) return `${Math.ceil(bytes / 1e3)} kB`;
  return bytes < 1e9 ? `${(bytes / 1e6).toFixed(1)} MB` : `${(bytes / 1e9).toFixed(1)} GB`;
}

function inLargestUnit(milliseconds: number): [amount: number, unit: string] {
  const units = { day: 86_400_000, hour: 3_600_000, minute: 60_000 };
  const [unit, size] = Object.entries(units).find(([, size]) => milliseconds >= size) ?? ["second", 1000];
  return [Math.max(0, Math.floor(milliseconds / size)), unit];
}

/** As in "3 hours". */
export const describeDuration = (milliseconds: number) => pluralise(...inLargestUnit(milliseconds));

/** As in "3h". */
export function shortDuration(milliseconds: number): string {
  const [amount, unit] = inLargestUnit(milliseconds);
  return `${amount}${unit[0]}`;
}

export const describeAge = (time: number) => `${describeDuration(Date.now() - time)} ago`;

export const abbreviateHome = (path: string) =>
  `${path}/`.startsWith(`${homedir()}/`) ? path.replace(homedir(), "~") : path;

/** The fields that say most about a call, in the order that they read best. */
const KEY_FIELDS = ["command", "pattern", "path", "prompt", "question", "goal", "code", "url", "query"];

/** A call's input as one short line. */
export function describeInput(input: unknown): string {
  if (typeof input === "string") return excerpt(input);
  const values = KEY_FIELDS.map((field) => Object(input)[field]).filter((value) => typeof value === "string");
  const whole = values.length > 0 ? values.join("  ") : (JSON.stringify(input) ?? "");
  return whole === "{}" ? "" : excerpt(whole, 160);
}

/** The state to show. An idle session whose last turn failed shows as failed. */
export function describeState({ state, error }: Status): string {
  if (!error || state === "running" || state === "waiting") return state;
  const how = /^(limit|quota|blocked)/.test(error.code) ? "at a limit" : "failed";
  return state === "idle" ? how : `${state}, ${how}`;
}
