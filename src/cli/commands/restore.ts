import type { Command } from "commander";
import { contentOf, type RestoredFile, restoreFiles, versionsOf } from "../../coding/history/restore.ts";
import { PerdureError } from "../../core/errors.ts";
import { pathIn, workspaceOf } from "../../host/session-workspace.ts";
import { perdureHome } from "../../settings/home.ts";
import { eventsOf } from "../../transcript/session-api.ts";
import { EXIT } from "../exit.ts";
import type { StoreFlags } from "../flags.ts";
import { commandsFor } from "../next-commands.ts";
import { inform, print, printable, printJson } from "../output.ts";
import { sessionCommand, withSession } from "../sessions.ts";

interface Flags extends StoreFlags {
  cwd?: string;
  from?: string;
  print?: boolean;
}

const oneLine = (path: string) => printable(path.replaceAll("\n", "\\n"));

export default (command: Command) =>
  sessionCommand(command, "Restore a file that the agent or an undo replaced, or list them")
    .argument("[path]", "a file or a folder")
    .option("--from <version>", "an earlier version, as the list names it")
    .option("--print", "print the saved content, and change nothing")
    .option("--cwd <dir>", "where the workspace is, if it has moved")
    .action((name: string, given: string | undefined, flags: Flags) =>
      withSession(name, flags, async (session, { store }) => {
        const events = await eventsOf(session);
        const options = { home: perdureHome(), version: flags.from, ...(await workspaceOf(store, name, flags)) };
        const next = (...operands: string[]) => commandsFor(name, flags)("restore", operands);
        if (given === undefined) {
          if (flags.from || flags.print) throw new PerdureError("invalid-path", `Name the file too: ${next("<path>")}`);
          const versions = await versionsOf(events, options);
          if (flags.json) return printJson({ session: name, versions });
          if (!versions.length) return inform("The session has replaced or deleted nothing that is still saved.");
          const lines = versions.map(({ version, time, by, path }) => {
            return `${version}  ${new Date(time).toLocaleString("sv")}  by ${by.padEnd(7)}  ${oneLine(path)}`;
          });
          await print(lines.join("\n"));
          return inform(`To put one back, run:\n  ${next()} <path> [--from <version>]`);
        }

        const path = options.workspace ? pathIn(options.workspace, given, process.cwd()) : given;
        if (flags.print) return void process.stdout.write(await contentOf(events, path, options).then(forScreen));
        const files = await restoreFiles(events, path, options);
        await (flags.json ? printJson({ session: name, files }) : print(files.map(describe).join("\n")));
        if (files.some(({ outcome }) => outcome === "blocked")) process.exitCode = EXIT.failed;
      }),
    );

const forScreen = (bytes: Buffer) => (process.stdout.isTTY ? printable(bytes.toString()) : bytes);

function describe({ path, outcome, replaced }: RestoredFile): string {
  if (outcome === "unchanged") return `${oneLine(path)} is that version already.`;
  if (outcome === "blocked") return `${oneLine(path)} can't be written, or something is in its place. Try --print.`;
  return `Restored ${oneLine(path)}.${replaced ? ` What it held is saved as version ${replaced}.` : ""}`;
}
