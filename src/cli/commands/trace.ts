import type { Command } from "commander";
import { milliseconds } from "../../core/duration.ts";
import { codeOf, PerdureError } from "../../core/errors.ts";
import { exportTraces } from "../../observe/telemetry/exporter.ts";
import type { Store } from "../../store/store.ts";
import { sessionsOf } from "../../store/walk.ts";
import { EXIT, reportError } from "../exit.ts";
import type { StoreFlags } from "../flags.ts";
import { pluralise } from "../format.ts";
import { inform, print, printJson } from "../output.ts";
import { adminCommand, findSession, withStore } from "../with-store.ts";

interface Flags extends StoreFlags {
  since?: string;
  content?: boolean;
}

export default (command: Command) =>
  adminCommand(command, "Send stored sessions as OpenTelemetry traces, to OTEL_EXPORTER_OTLP_ENDPOINT")
    .argument("[session...]")
    .option("--since <duration>", "every session that ran in this time, as in 7d")
    .option("--tenant <name>", "the sessions' tenant")
    .option("--content", "send messages, inputs and results too")
    .action(async (names: string[], flags: Flags) => {
      if (names.length > 0 === Boolean(flags.since)) {
        throw new PerdureError("invalid-command", "Name the sessions to send, or else give --since, as in --since 7d.");
      }
      try {
        const sent = await withStore(flags, async (store) => {
          const named = await Promise.all(names.map((name) => findSession(store, name, flags.tenant)));
          return exportTraces({ store }, flags.since ? recent(store, flags.since, flags.tenant) : named, flags);
        });
        inform(
          `Sent ${pluralise(sent.spans, "span")} of ${pluralise(sent.sessions, "session")}, in ${pluralise(sent.traces.length, "trace")}.`,
        );
        await (flags.json ? printJson(sent) : print(sent.traces.join("\n")));
      } catch (error) {
        if (codeOf(error) !== "telemetry-refused") throw error;
        reportError(error, flags.json);
        process.exitCode = EXIT.failed;
      }
    });

async function* recent(store: Store, since: string, tenant?: string) {
  const first = Date.now() - milliseconds(since);
  for await (const row of sessionsOf(store, { tenant, parent: null })) {
    if (row.updatedAt < first) return;
    yield row;
  }
}
