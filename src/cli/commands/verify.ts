import type { Command } from "commander";
import { verify } from "../../store/verify.ts";
import { sessionsOf, treeOf } from "../../store/walk.ts";
import { EXIT } from "../exit.ts";
import type { StoreFlags } from "../flags.ts";
import { print, printable, printJson } from "../output.ts";
import { adminCommand, findSession, withStore } from "../with-store.ts";

export default (command: Command) =>
  adminCommand(command, "Check that logs are intact")
    .argument("[session]", "this one and its children, instead of all")
    .option("--tenant <name>", "only this tenant's")
    .action((name: string | undefined, flags: StoreFlags) =>
      withStore(flags, async (store) => {
        const { tenant } = flags;
        const rows = name ? await treeOf(store, await findSession(store, name, tenant)) : sessionsOf(store, { tenant });
        const total = { sessions: 0, events: 0, erased: 0, broken: 0 };
        for await (const row of rows) {
          const verdict = await verify(store, row);
          total.sessions++;
          total.events += verdict.events;
          total.erased += verdict.erased;
          if (verdict.brokenAt) total.broken++;
          if (flags.json) await printJson({ session: row.name, tenant: row.tenant, ...verdict });
          else if (verdict.brokenAt) {
            await print(
              `${printable(row.name)}: event ${verdict.brokenAt} is missing or changed. Restore it from a backup.`,
            );
          }
        }
        if (total.broken > 0) process.exitCode = EXIT.failed;
        const { sessions, events, erased, broken } = total;
        if (!flags.json)
          await print(`${sessions - broken} of ${sessions} logs check: ${events} events, ${erased} erased.`);
      }),
    );
