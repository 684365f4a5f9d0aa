import { type Command, InvalidArgumentError, Option } from "commander";
import { milliseconds } from "../../core/duration.ts";
import { PerdureError } from "../../core/errors.ts";
import { eraseEvents, eraseSession, expired } from "../../store/erasure.ts";
import type { Store } from "../../store/store.ts";
import { inform, printable, printJson } from "../output.ts";
import { withReceiptsRemoved } from "../space.ts";
import { forgetHistory } from "../terminal/history.ts";
import { findSession, type UpkeepFlags, upkeepCommand, withStore } from "../with-store.ts";

type Flags = UpkeepFlags & { event?: number[]; all?: boolean; olderThan?: number; dryRun?: boolean };

const USAGE = "Say what to erase: <session> --event <seq>, <session> --all, or --older-than <age>.";

export default (command: Command) =>
  upkeepCommand(command, "Destroy the content of events, a whole session, or sessions past an age")
    .argument("[session]")
    .addOption(new Option("--event <seq...>", "the content of these events").argParser(addSeq).conflicts("all"))
    .option("--all", "the whole session, with its children")
    .option("--older-than <age>", "every session that has been idle this long, such as 90d", toAge)
    .addOption(new Option("--dry-run", "only name the sessions").conflicts("event"))
    .option("--tenant <name>", "the session's tenant, or with --older-than, only this tenant's")
    .action((name: string | undefined, flags: Flags) => {
      const isByName = name !== undefined;
      if (isByName !== Boolean(flags.event || flags.all) || isByName === (flags.olderThan !== undefined)) {
        throw new PerdureError("invalid-usage", USAGE);
      }
      return withStore(flags, async (store) => {
        const sessions = isByName ? [await eraseNamed(store, name, flags)] : await eraseExpired(store, flags);
        if (!flags.dryRun && sessions.length) forgetHistory();
        if (!flags.dryRun) await store.scrub?.();
        const what = flags.event ? `the content of event ${flags.event.join(", ")} of ` : "";
        inform(`${flags.dryRun ? "Would erase" : "Erased"} ${what}${printable(sessions.join(", ")) || "nothing"}.`);
        if (flags.json) await printJson({ sessions, events: flags.event, dryRun: flags.dryRun });
      });
    });

async function eraseNamed(store: Store, name: string, flags: Flags): Promise<string> {
  const row = await findSession(store, name, flags.tenant);
  const erase = () => (flags.event ? eraseEvents(store, row, flags.event) : eraseSession(store, row));
  if (!flags.dryRun) await withReceiptsRemoved(store, row, erase);
  return name;
}

async function eraseExpired(store: Store, { olderThan = 0, tenant, dryRun }: Flags): Promise<string[]> {
  const names: string[] = [];
  for await (const row of expired(store, Date.now() - olderThan, tenant)) {
    try {
      if (!dryRun) await withReceiptsRemoved(store, row, () => eraseSession(store, row));
      names.push(row.name);
    } catch (error) {
      // A session that has just woken is no longer old.
      if (!(error instanceof PerdureError) || error.code !== "session-busy") throw error;
    }
  }
  return names;
}

function addSeq(value: string, seqs: number[] = []): number[] {
  if (!/^[1-9]\d{0,8}$/.test(value))
    throw new InvalidArgumentError("Give an event's number, as `perdure log` shows it.");
  return [...seqs, Number(value)];
}

function toAge(value: string): number {
  // A bare number would be milliseconds, and so would erase everything.
  if (/^\s*\d+\s*$/.test(value)) throw new InvalidArgumentError(`Give a unit, as in ${value.trim()}d.`);
  return milliseconds(value);
}
