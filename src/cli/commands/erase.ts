import { type Command, InvalidArgumentError, Option } from "commander";
import { milliseconds } from "../../core/duration.ts";
import { PerdureError } from "../../core/errors.ts";
import { type Deletion, deleteSessions, eraseContent } from "../../runtime/deletion/delete.ts";
import { SCHEDULE_AGENT } from "../../runtime/schedules.ts";
import { perdureHome } from "../../settings/home.ts";
import { untouchedSince } from "../../store/erasure.ts";
import type { SessionRow, Store } from "../../store/store.ts";
import { reportKept, withStoreToDelete } from "../deleting.ts";
import type { StoreFlags } from "../flags.ts";
import { inform, printable, printJson } from "../output.ts";
import { adminCommand, findSession, withStore } from "../with-store.ts";

type Flags = StoreFlags & { event?: number[]; all?: boolean; olderThan?: number; dryRun?: boolean };

const USAGE = "Say what to erase: <session> --event <seq>, <session> --all, or --older-than <age>.";

export default (command: Command) =>
  adminCommand(command, "Erase the content of events, a whole session, or old sessions")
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
      return (flags.dryRun ? withStore : withStoreToDelete)(flags, async (store) => {
        const { deleted: sessions, kept } = await (isByName ? eraseNamed(store, name, flags) : eraseOld(store, flags));
        const what = flags.event ? `the content of event ${flags.event.join(", ")} of ` : "";
        inform(`${flags.dryRun ? "Would erase" : "Erased"} ${what}${printable(sessions.join(", ")) || "nothing"}.`);
        reportKept(kept);
        if (flags.json) await printJson({ sessions, events: flags.event, kept, dryRun: flags.dryRun });
      });
    });

async function eraseNamed(store: Store, name: string, { tenant, event, dryRun }: Flags): Promise<Deletion> {
  const row = await findSession(store, name, tenant);
  const options = { home: perdureHome() };
  if (dryRun) return { deleted: [name], kept: [] };
  if (event) return { deleted: [name], ...(await eraseContent(store, row, event, options)) };
  return deleteSessions(store, [row], options);
}

async function eraseOld(store: Store, { olderThan = 0, tenant, dryRun }: Flags): Promise<Deletion> {
  const unfinished: SessionRow[] = [];
  async function* idle() {
    for await (const row of untouchedSince(store, Date.now() - olderThan, tenant)) {
      if (row.index.state === "idle" && row.wakeAt === undefined) yield row;
      // A schedule is deleted with the session that it sends to.
      else if (row.index.agent !== SCHEDULE_AGENT) unfinished.push(row);
    }
  }
  const { deleted, kept }: Deletion = dryRun
    ? { deleted: [], kept: [] }
    : await deleteSessions(store, idle(), { home: perdureHome(), ifRunning: "keep" });
  if (dryRun) for await (const { name } of idle()) deleted.push(name);
  for (const { name, tenant } of unfinished) {
    const message = `The session ${name}, which has unfinished work. Run: perdure delete ${name} --tenant ${tenant}`;
    kept.push({ kind: "session", session: name, message });
  }
  return { deleted, kept };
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
