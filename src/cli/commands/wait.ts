import type { Command } from "commander";
import { announce } from "../carry-on.ts";
import { type Client, withClient } from "../client.ts";
import { drive } from "../drive.ts";
import type { StoreFlags } from "../flags.ts";
import { followed } from "../follow.ts";
import { headOf, sessionCommand, withHost } from "../sessions.ts";

export default (command: Command) =>
  sessionCommand(command, "Wait until a session rests, and end as run would").action(
    (name: string, flags: StoreFlags) =>
      withHost(flags, async (host) => {
        const { state } = await host.attach(name).status();
        const head = await headOf(host.session(name));
        const wait = (client: Client) => {
          const { session, place } = followed(client, name, head);
          return drive(place, session, flags, (_, watching) => session.result(watching));
        };
        if (state === "idle") return wait({ host, close: async () => {} });
        await withClient(flags, async (client) => {
          const opened = await client.host.open(name, {}).catch((error) => {
            // Another program's agent is that program's to run.
            if (Object(error).code !== "no-agent" || state === "suspended") throw error;
          });
          if (opened) announce(name, opened);
          await wait(client);
        });
      }),
  );
