import { type Duration, milliseconds } from "../core/duration.ts";
import { messageOf, PerdureError } from "../core/errors.ts";
import type { OptionNames } from "../core/options.ts";

/** When a schedule fires. Give one of `after`, `at` and `cron`. */
export interface Timing {
  /** Once, this long from now. */
  after?: Duration;
  /** Once, at this moment. Text is ISO 8601, and with no offset is read in `timeZone`. */
  at?: Date | string;
  /** Repeatedly: five fields, or six with the seconds first. */
  cron?: string;
  /** An IANA name, such as `"Europe/Oslo"`. This machine's by default. */
  timeZone?: string;
  /** What to do about firings that are over a minute late: fire once for all of them (the default), or skip them. */
  missed?: "once" | "skip";
}

export const TIMING_OPTIONS: OptionNames<Timing> = { after: true, at: true, cron: true, timeZone: true, missed: true };

/** A timing with relative times and the default time zone resolved. */
export type FixedTiming = { missed: "once" | "skip" } & ({ at: number } | { cron: string; timeZone: string });

const LAST_DATE = 8.64e15;
const ISO_DATE = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d(?:\.\d+)?)? ?(Z|[+-]\d\d:?\d\d)?)?$/i;

const invalid = (message: string) => new PerdureError("invalid-schedule", message);

export async function fixTiming(timing: Timing, now: number): Promise<FixedTiming> {
  const { after, at, cron, missed = "once" } = timing ?? {};
  if ([after, at, cron].filter((given) => given !== undefined).length !== 1) {
    throw invalid("A schedule needs exactly one of a delay (after), a date (at) and a cron pattern (cron).");
  }
  if (missed !== "once" && missed !== "skip") throw invalid('The rule for missed firings must be "once" or "skip".');
  const timeZone = zoneOf(timing.timeZone);
  if (cron !== undefined) return checkCron({ cron: String(cron).trim(), timeZone, missed }, now);
  const moment = at === undefined ? now + milliseconds(after ?? 0) : await momentOf(at, timeZone);
  if (!(Math.abs(moment) <= LAST_DATE)) throw invalid("That is not a date. Give one such as 2030-01-31T09:00.");
  return { at: Math.ceil(moment), missed };
}

/** The first firing that is later than `after`, if there is one. */
export async function nextFiring(timing: FixedTiming, after: number): Promise<number | undefined> {
  if ("at" in timing) return timing.at > after ? timing.at : undefined;
  return nextMatch(timing.cron, timing.timeZone, after);
}

async function nextMatch(pattern: string, timezone: string, after: number): Promise<number | undefined> {
  const { Cron } = await import("croner");
  // With this rule, `30 2,14 * * *` fires once for each listed time, even on days when daylight saving changes.
  return new Cron(pattern, { timezone, fixedTimeRule: "no-wildcard" }).nextRun(new Date(after))?.getTime();
}

function zoneOf(timeZone: string | undefined): string {
  try {
    const { timeZone: resolved } = new Intl.DateTimeFormat("en", { timeZone }).resolvedOptions();
    return timeZone ?? resolved ?? "UTC";
  } catch {
    throw invalid(`${JSON.stringify(timeZone)} is not a time zone. Give an IANA name, such as Europe/Oslo or UTC.`);
  }
}

async function checkCron(timing: Extract<FixedTiming, { cron: string }>, now: number): Promise<FixedTiming> {
  const refuse = (problem: string) =>
    invalid(`The cron pattern ${JSON.stringify(timing.cron)} ${problem}. Give one such as "0 9 * * MON-FRI".`);
  if (timing.cron.includes(":")) throw refuse("is a time of day or a date");
  const next = await nextFiring(timing, now).catch((error) => {
    throw refuse(`is not valid: ${messageOf(error).replace(/^CronPattern: |\.$/g, "")}`);
  });
  if (next === undefined) throw refuse("never matches a date");
  return timing;
}

async function momentOf(at: Date | string, timeZone: string): Promise<number> {
  if (at instanceof Date) return at.getTime();
  const [, day = "", time = "00:00", seconds = ":00", offset] = ISO_DATE.exec(String(at).trim()) ?? [];
  const local = `${day}T${time}${seconds}`;
  // `Date` alone would accept 30 February as a day in March.
  if (!new Date(`${local}Z`).toJSON()?.startsWith(day)) return Number.NaN;
  return offset ? Date.parse(local + offset.toUpperCase()) : ((await nextMatch(local, timeZone, 0)) ?? Number.NaN);
}
