import type { Command } from "commander";
import { type Client, withClient } from "../client.ts";
import { drive } from "../drive.ts";
import type { StoreFlags } from "../flags.ts";
import { followSession } from "../follow.ts";
import { announceLaunch } from "../resume.ts";
import { lastSeqOf, sessionCommand, withHost } from "../sessions.ts";

export default (command: Command) =>
  sessionCommand(command, "Wait for a session's turn to end or pause, and exit as run would").action(
    (name: string, flags: StoreFlags) =>
      withHost(flags, async (host) => {
        const { state } = await host.attach(name).status();
        const head = await lastSeqOf(host.session(name));
        const wait = (client: Client) => {
          const { session, place } = followSession(client, name, head);
          return drive(place, session, flags, (_, watching) => session.result(watching));
        };
        if (state === "idle") return wait({ host, close: async () => {} });
        await withClient(flags, async (client) => {
          const opened = await client.host.open(name, {}).catch((error) => {
            // Another program's agent is that program's to run.
            if (Object(error).code !== "no-agent" || state === "suspended") throw error;
          });
          if (opened) announceLaunch(name, opened);
          await wait(client);
        });
      }),
  );
