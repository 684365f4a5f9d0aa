// Commands about what the session has changed.

import { diff, turns, type UndoOptions, undo } from "../../../coding/history/index.ts";
import { describeUndo } from "../../../coding/history/report.ts";
import { PerdureError } from "../../../core/errors.ts";
import { describeInput } from "../../format.ts";
import { excerpt } from "../../output.ts";
import type { Chat } from "../chat.ts";
import { listing, note, patch, warning } from "../view/blocks.ts";
import { menu, search } from "../view/dialog.ts";
import { refuseWhileRunning, type SlashCommand, started } from "./command.ts";
import review from "./review.md";

export const CHANGE_COMMANDS: SlashCommand[] = [
  {
    name: "diff",
    operands: "[last]",
    description: "Show what the session, or its last turn, has changed",
    async run(chat, words) {
      const changes = await diff(started(chat), { last: words === "last" });
      chat.screen.print(changes.files.length > 0 ? patch(changes.patch.toString()) : note("No changes."));
      for (const text of changes.warnings) chat.screen.print(warning(text));
    },
  },
  { name: "undo", description: "Take back the last turn, and its files", run: (chat) => takeBack(chat, {}) },
  { name: "redo", description: "Take back the last undo", run: (chat) => takeBack(chat, { action: "redo" }) },
  {
    name: "review",
    operands: "[what]",
    description: "Have the uncommitted changes reviewed, or others",
    run: ({ link }, what) => link.send(`${review.trim()} ${what || "all that is not committed, new files included."}`),
  },
];

/** Goes back to just before an earlier message, and puts that in the editor. */
export async function goBack(chat: Chat): Promise<void> {
  const earlier = chat.link.status ? await turns(chat.link.session) : [];
  if (earlier.length === 0) return chat.screen.print(note("There is no earlier message to go back to."));
  const choices = earlier.toReversed().map((turn) => ({ label: excerpt(turn.prompt, 200), value: turn }));
  const title = "Go back to before which message? Files go back too, and /redo takes that back.";
  const turn = await chat.screen.ask(search({ title }, choices));
  if (!turn) return;
  await takeBack(chat, { before: turn.seq });
  if (chat.composer.isEmpty) chat.composer.fill(turn.prompt);
}

async function takeBack(chat: Chat, options: UndoOptions): Promise<void> {
  const { link, screen } = chat;
  refuseWhileRunning(link.running);
  const { output: report, error } = await (started(chat) && link.drive((session) => undo(session, options)));
  if (error) throw new PerdureError(error.code, `Nothing more was undone. ${error.message}`);
  if (!report) return;
  screen.print(listing(describeUndo(report, describeInput).join("\n")));
  if (!report.effects.some(({ state }) => state === "compensable")) return;
  const choices = [
    { label: "No", value: false },
    { label: "Yes", value: true },
  ];
  if (await screen.ask(menu({ title: "Run their compensations?" }, choices)))
    await takeBack(chat, { action: "compensate" });
}
