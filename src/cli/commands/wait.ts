import type { Command } from "commander";
import { codeOf } from "../../core/errors.ts";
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
          const { session, location } = followSession(client, name, head);
          return drive(location, session, flags, (_, options) => session.result(options));
        };
        if (state === "idle") return wait({ host, close: async () => {} });
        await withClient(flags, async (client) => {
          const opened = await client.host.open(name, {}).catch((error) => {
            // If the agent belongs to another program, just wait for that program to run it.
            if (codeOf(error) !== "no-agent" || state === "suspended") throw error;
          });
          if (opened) announceLaunch(name, opened);
          await wait(client);
        });
      }),
  );
