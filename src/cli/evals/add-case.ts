import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join, relative, resolve, sep } from "node:path";
import { hiddenIn } from "../../coding/history/hidden.ts";
import { isExact, timelineOf } from "../../coding/history/timeline.ts";
import { recallItems } from "../../context/recall.ts";
import { cut } from "../../context/render.ts";
import { PerdureError } from "../../core/errors.ts";
import type { Event } from "../../core/events.ts";
import { confinementIn } from "../../host/confinement.ts";
import { LAUNCH, type Launch } from "../../host/launch.ts";
import type { Session } from "../../index.ts";
import { CASE_FILE } from "../../observe/evals/cases.ts";
import { perdureHome } from "../../settings/home.ts";
import { eventsOf } from "../../transcript/session-api.ts";
import { Snapshots } from "../../workspace/snapshots.ts";
import { commandLine } from "../command-line.ts";
import type { StoreFlags } from "../flags.ts";
import { inform, print, printable, printJson, warn } from "../output.ts";

export interface AddFlags extends StoreFlags {
  name?: string;
  dir: string;
  command?: string[];
  function?: string[];
  rubric?: string[];
  setup?: string;
  workspace: boolean;
}

const SNAPSHOT_FILE = "workspace.snapshot";

export async function addCase(session: Session, flags: AddFlags): Promise<void> {
  const { name = session.name, command = [], function: modules = [], rubric = [], setup } = flags;
  if (!/^[\p{L}\p{M}\p{N}_-]{1,128}$/u.test(name)) throw invalid('Name the case with letters, digits, "-" and "_".');
  const folder = resolve(flags.dir, name);
  if (existsSync(folder)) throw invalid(`${folder} exists already. Choose another name with --name.`);
  const events = await eventsOf(session);
  const past = recallItems(events);
  const prompts = past.filter(({ source }) => source === "the user");
  if (!prompts.length) throw invalid(`No model has read a message in ${session.name}. Choose a session that has run.`);
  if (prompts.some(({ images }) => images.length))
    warn("A case holds only text, so the session's images are left out.");

  const graders = [
    ...command.map((command) => ({ command })),
    ...modules.map((module) => ({ function: relative(folder, module) })),
    ...rubric.map((rubric) => ({ rubric })),
  ];
  if (!graders.length) {
    const answer = past.findLast(({ source }) => source === "you")?.text;
    if (!answer) throw invalid(`${session.name} has no answer to grade by. Give --command, --function or --rubric.`);
    graders.push({
      rubric: `The agent did what was asked, with an outcome that agrees with this one: ${cut(answer, 2000)}`,
    });
  }
  const launch = await session.recall<Launch>(LAUNCH);
  const files = flags.workspace ? await startingFiles(events, launch, resolve(flags.dir)) : undefined;
  const texts = prompts.map(({ text }) => text);
  const made = { prompt: texts.length > 1 ? texts : texts[0], workspace: files && SNAPSHOT_FILE, setup, graders };
  mkdirSync(folder, { recursive: true });
  if (files) writeFileSync(join(folder, SNAPSHOT_FILE), files);
  writeFileSync(join(folder, CASE_FILE), `${JSON.stringify(made, null, 2)}\n`);

  await (flags.json ? printJson({ name, path: folder, ...made }) : print(printable(join(folder, CASE_FILE))));
  const given = { "--agent": launch?.agent, "--model": launch?.model, "--base-url": launch?.baseUrl };
  const same = Object.entries(given).flatMap(([flag, value]) => (value ? [flag, value] : []));
  inform(`To run it:\n  ${commandLine(["eval", join(flags.dir, name)], same)}`);
}

/** The snapshot from before the session's first write. If it never wrote, the files are taken as they are now. */
async function startingFiles(events: Event[], launch: Launch | undefined, cases: string): Promise<Buffer | undefined> {
  const writes = timelineOf(events).turns.flatMap((turn) => turn.writes);
  const whole = writes.find((write) => !isExact(write) || write.base);
  const [first] = writes;
  const remedy = 'Add --no-workspace, and then name a folder as the "workspace" in the case.';
  if (whole && !isExact(whole) && !whole.from)
    throw invalid(`The session's files were not recorded. ${whole.fault ?? ""} ${remedy}`);
  const location = first ?? (launch?.cwd && !launch.agent ? confinementIn(launch.cwd).policy : undefined);
  if (!location) return undefined;
  const isDenied = hiddenIn(location);
  // Leave out other cases: they contain answers, and would make each new case larger than the last.
  const hidden = (path: string) => isDenied(path) || path.startsWith(cases + sep);
  const snapshots = new Snapshots({ workspace: location.workspace, home: perdureHome(), hidden });
  const id = (whole && (isExact(whole) ? whole.base : whole.from)) ?? (await snapshots.take());
  // File tools take no snapshot, so revert what they wrote before this one. Ignored files stay out.
  const { store } = snapshots.context;
  const held = await store.files(id);
  const earlier = writes
    .slice(0, whole && writes.indexOf(whole))
    .flatMap((write) => (isExact(write) ? write.changes : []));
  const originals = earlier.filter(({ path }) => held.has(path)).reverse();
  return snapshots.pack(await store.amend(id, new Map(originals.map(({ path, before }) => [path, before]))));
}

const invalid = (message: string) => new PerdureError("invalid-case", message);
