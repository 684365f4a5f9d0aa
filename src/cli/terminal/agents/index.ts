import { type Client, withClient } from "../../client.ts";
import type { LaunchFlags } from "../../flags.ts";
import { pluralise } from "../../format.ts";
import { inform } from "../../output.ts";
import { storeLocation } from "../../with-store.ts";
import { watchForQuit } from "../quit.ts";
import { Screen } from "../screen.ts";
import { warning } from "../view/blocks.ts";
import { SessionListView } from "./list-view.ts";

/** Shows every session live, until the user leaves. */
export function runAgentsView(flags: LaunchFlags): Promise<void> {
  let daemonWarning: string | undefined;
  const show = async (client: Client) => {
    const { daemon } = client;
    const screen = new Screen();
    const { leave, left } = watchForQuit(screen, client);
    const view = new SessionListView({ ...client, store: storeLocation(flags), screen, flags, leave });
    if (daemonWarning) view.message = warning(daemonWarning);
    // While this stream is open, the daemon leaves notifications to the list. The list reports any error that ends it.
    daemon
      ?.subscribe("watchAll", { signal: daemon.stopped })
      .next()
      .catch(() => {});
    screen.open();
    screen.setView(view);
    await left;
    await view.close();
    await screen.finish();
    const running = pluralise(view.running, "running session");
    if (daemon?.stopped.aborted) inform("The daemon was stopped.");
    else if (view.running)
      inform(daemon ? `${running} will continue in the background.` : `${running} will pause, with nothing lost.`);
    await client.close();
  };
  return withClient(flags, show, (text) => (daemonWarning = text));
}
