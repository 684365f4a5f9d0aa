// Commands about what the session has changed.

import type { ChangedFile } from "../../../coding/history/files.ts";
import { diff, previewUndo, turns, type UndoOptions, undo } from "../../../coding/history/index.ts";
import { describePlanned, describeUndo, PRESUMED_HEADING } from "../../../coding/history/report.ts";
import { PerdureError } from "../../../core/errors.ts";
import { describeInput } from "../../format.ts";
import { excerpt } from "../../output.ts";
import type { Chat } from "../chat.ts";
import { listing, note, patch, warning } from "../view/blocks.ts";
import { menu, search } from "../view/dialog.ts";
import { refuseWhileRunning, requireSession, type SlashCommand } from "./command.ts";
import review from "./review.md";

const MAX_SHOWN = 12;

export const CHANGE_COMMANDS: SlashCommand[] = [
  {
    name: "diff",
    operands: "[last]",
    description: "Show what the session, or its last turn, has changed",
    async run(chat, args) {
      const changes = await diff(requireSession(chat), { last: args === "last" });
      chat.screen.print(changes.files.length > 0 ? patch(changes.patch.toString()) : note("No changes."));
      for (const text of changes.warnings) chat.screen.print(warning(text));
    },
  },
  {
    name: "undo",
    description: "Undo the last turn, and its file changes",
    run: (chat) => runUndo(chat, {}),
  },
  {
    name: "redo",
    description: "Reverse the last undo",
    run: (chat) => runUndo(chat, { action: "redo" }),
  },
  {
    name: "review",
    operands: "[what]",
    description: "Have the uncommitted changes reviewed, or others",
    run: ({ connection }, what) =>
      connection.send(`${review.trim()} ${what || "all that is not committed, new files included."}`),
  },
];

/** Goes back to just before an earlier message, and puts that in the editor. */
export async function goBack(chat: Chat): Promise<void> {
  const earlier = chat.connection.status ? await turns(chat.connection.session) : [];
  if (earlier.length === 0) return chat.screen.print(note("There is no earlier message to go back to."));
  // A message's attachments are `read` turns just before it, and are undone with it.
  const messages = earlier.flatMap(({ prompt }, index) => {
    const first = earlier[earlier.slice(0, index).findLastIndex((turn) => turn.prompt !== "read") + 1];
    return prompt === "read" || !first ? [] : { prompt, seq: first.seq };
  });
  const choices = messages.toReversed().map((turn) => ({ label: excerpt(turn.prompt, 200), value: turn }));
  const title = "Go back to before which message? Files go back too, and /redo reverses that.";
  const turn = await chat.screen.ask(search({ title }, choices));
  if (!turn) return;
  if ((await runUndo(chat, { before: turn.seq })) && chat.composer.isEmpty) chat.composer.fill(turn.prompt);
}

/** Returns the files to keep, or undefined if the user cancels. */
async function askWhatToKeep({ screen }: Chat, files: ChangedFile[]): Promise<string[] | undefined> {
  if (files.length === 0) return [];
  const lines = files.slice(0, MAX_SHOWN).map((file) => describePlanned(file, describeInput));
  if (files.length > MAX_SHOWN) lines.push(`and ${files.length - MAX_SHOWN} more`);
  const next = await screen.ask(
    menu({ title: PRESUMED_HEADING, body: listing(lines.join("\n")) }, [
      { label: "Undo them all", value: "undo" },
      { label: "Choose some to keep", value: "choose" },
      { label: "Keep them all", hint: "the rest of the turn is undone", value: "keep" },
    ]),
  );
  if (next !== "choose") return next === undefined ? undefined : next === "keep" ? files.map(({ path }) => path) : [];
  const kept = new Set<string>();
  for (;;) {
    const picked = await screen.ask(
      search<ChangedFile | "done">({ title: "Pick a file to keep it as it is, and again to undo it." }, [
        { label: `Continue: keep ${kept.size}, undo ${files.length - kept.size}`, value: "done" },
        ...files.map((file) => ({
          label: kept.has(file.path) ? `keep       ${describeInput(file.path)}` : describePlanned(file, describeInput),
          value: file,
        })),
      ]),
    );
    if (picked === undefined || picked === "done") return picked && [...kept];
    if (!kept.delete(picked.path)) kept.add(picked.path);
  }
}

/** False if nothing was done. */
async function runUndo(chat: Chat, options: UndoOptions): Promise<boolean> {
  const { connection, screen } = chat;
  refuseWhileRunning(connection.running);
  const { files } = await previewUndo(requireSession(chat), options);
  const keep = await askWhatToKeep(
    chat,
    files.filter(({ presumed }) => presumed),
  );
  if (!keep) return false;
  const { output: report, error } = await connection.write((session) => undo(session, { ...options, keep }));
  if (error) throw new PerdureError(error.code, `Nothing more was undone. ${error.message}`);
  if (!report) return false;
  screen.print(listing(describeUndo(report, describeInput).join("\n")));
  if (!report.effects.some(({ state }) => state === "compensable")) return true;
  const choices = [
    { label: "No", value: false },
    { label: "Yes", value: true },
  ];
  if (await screen.ask(menu({ title: "Run their compensations?" }, choices)))
    await runUndo(chat, { action: "compensate" });
  return true;
}
