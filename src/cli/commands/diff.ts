import type { Command } from "commander";
import { diffOf } from "../../coding/history/diff.ts";
import type { DiffOptions } from "../../coding/history/index.ts";
import { workspaceOf } from "../../host/session-workspace.ts";
import { perdureHome } from "../../settings/home.ts";
import { eventsOf } from "../../transcript/session-api.ts";
import type { StoreFlags } from "../flags.ts";
import { inform, paint, print, printable, printJson, warn } from "../output.ts";
import { sessionCommand, withSession } from "../sessions.ts";

const COLOURS = { "+": "green", "-": "red", "@": "cyan", d: "bold" } as const;

export default (command: Command) =>
  sessionCommand(command, "Show what a session has changed in its workspace")
    .option("--last", "only what its last turn changed")
    .option("--names", "list the files")
    .option("--binary", "include binary files, for git apply")
    .option("--cwd <dir>", "where the workspace is, if it has moved")
    .action((name: string, flags: StoreFlags & DiffOptions & { names?: boolean; cwd?: string }) =>
      withSession(name, flags, async (session, { store }) => {
        const { workspace, copy } = await workspaceOf(store, name, flags);
        const { files, patch, warnings } = await diffOf(
          await eventsOf(session),
          perdureHome(),
          { ...flags, workspace },
          copy,
        );
        for (const warning of warnings) warn(warning);
        if (flags.json) return printJson({ session: name, files, patch: patch.toString(), warnings });
        if (!files.length) return inform("No changes.");
        if (flags.names) {
          const lineOf = ({ change, path }: (typeof files)[number]) =>
            `${change.padEnd(8)}${path.replaceAll("\n", "\\n")}`;
          return print(printable(files.map(lineOf).join("\n")));
        }
        // A program gets the exact bytes, so that the patch applies.
        if (!process.stdout.isTTY) return void process.stdout.write(patch);
        await print(
          printable(patch.toString())
            .replace(/\n$/, "")
            .replace(/^[-+@d].*/gm, coloured),
        );
      }),
    );

const coloured = (line: string) => paint(COLOURS[line[0] as keyof typeof COLOURS], line, process.stdout);
