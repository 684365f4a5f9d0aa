import { PerdureError } from "./errors.ts";

/** Milliseconds, or text such as `"90s"`, `"2m"` or `"1h 30m"`. */
export type Duration = number | string;

const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000 };
const TERM = /(\d+(?:\.\d+)?)\s*(ms|s|m|h|d|w)\s*/giy;

export function milliseconds(duration: Duration): number {
  if (typeof duration === "number" && Number.isFinite(duration) && duration >= 0) return duration;
  const text = String(duration).trim();
  const terms = /^\d+$/.test(text) ? `${text}ms` : text;
  let [total, read] = [0, 0];
  for (const [term, amount, unit = ""] of terms.matchAll(TERM)) {
    total += Number(amount) * (UNITS[unit.toLowerCase()] ?? 0);
    read += term.length;
  }
  if (read > 0 && read === terms.length && Number.isFinite(total)) return total;
  const remedy = 'Give milliseconds, or text such as "90s", "2m", "1h 30m" or "7d".';
  throw new PerdureError("invalid-duration", `"${text.slice(0, 100)}" is not a duration. ${remedy}`);
}
