import { type Client, withClient } from "../../client.ts";
import type { LaunchFlags } from "../../flags.ts";
import { counted } from "../../format.ts";
import { inform } from "../../output.ts";
import { storeLocation } from "../../with-store.ts";
import { untilLeft } from "../leaving.ts";
import { Screen } from "../screen.ts";
import { warning } from "../view/blocks.ts";
import { Board } from "./board.ts";

/** Shows every session live, until the person leaves. */
export function oversee(flags: LaunchFlags): Promise<void> {
  let said: string | undefined;
  const show = async (client: Client) => {
    const { daemon } = client;
    const screen = new Screen();
    const { leave, left } = untilLeft(screen, client);
    const board = new Board({ ...client, store: storeLocation(flags), screen, flags, leave });
    if (said) board.remark = warning(said);
    // While this is held, the daemon leaves notifications to the list. Whatever ends it, the list reports.
    daemon
      ?.keep("oversee", { signal: daemon.stopped })
      .next()
      .catch(() => {});
    screen.open();
    screen.perform(board);
    await left;
    await board.close();
    await screen.finish();
    const running = counted(board.running, "running session");
    if (daemon?.stopped.aborted) inform("The daemon was stopped.");
    else if (board.running)
      inform(daemon ? `${running} will go on in the background.` : `${running} will pause, with nothing lost.`);
    await client.close();
  };
  return withClient(flags, show, (text) => (said = text));
}
