import { homedir } from "node:os";
import type { Command } from "commander";
import type { DreamInput, DreamReport } from "../../coding/dream/dream.ts";
import { milliseconds } from "../../core/duration.ts";
import { PerdureError } from "../../core/errors.ts";
import { DEFAULT_TENANT } from "../../core/tenant.ts";
import { DREAM } from "../../host/agent-module.ts";
import { LAUNCH, type Launch, launchAgent, relaunch } from "../../host/launch.ts";
import { modelOf } from "../../host/models.ts";
import type { Tool } from "../../tools/tool.ts";
import { daemonFor, scheduleAdvice } from "../client.ts";
import { commandLine } from "../command-line.ts";
import { EXIT, reportError } from "../exit.ts";
import { type LaunchFlags, withLaunchFlags, withStoreFlags, withTenantFlag } from "../flags.ts";
import { pluralise } from "../format.ts";
import { describeMemoryChange } from "../memory-change.ts";
import { excerpt, inform, print, printJson, warn } from "../output.ts";
import { withRuntime } from "../sessions.ts";

interface Flags extends LaunchFlags, DreamInput {
  cron?: string;
  timeZone?: string;
}

const SESSION = "perdure-dream";

export default (command: Command) =>
  withLaunchFlags(withTenantFlag(withStoreFlags(command)), { only: ["model", "baseUrl", "maxTokens", "maxCost"] })
    .description("Read recent sessions, and propose changes to memory")
    .option("--since <duration>", "how far back to look", "7d")
    .option("--apply", "apply changes at once, unless they come from untrusted content")
    .option("--cron <pattern>", 'run on a schedule instead, as in "0 3 * * *"')
    .option("--time-zone <name>", "for --cron, as in Europe/Oslo (default: this machine's)")
    .action((flags: Flags) =>
      withRuntime(flags, async (runtime, store) => {
        const { since = "7d", apply, tenant = DEFAULT_TENANT, cron, timeZone } = flags;
        milliseconds(since);
        const exists = await runtime.store.find(tenant, { name: SESSION });
        const remembered = exists && (await runtime.attach(SESSION, { tenant }).recall<Launch>(LAUNCH));
        const launch = {
          ...relaunch({ session: SESSION, agent: "dream", launch: remembered ?? {} }, flags),
          agent: DREAM,
          cwd: homedir(),
        };
        launch.model ??= (await modelOf(launch)).id;
        const { agent, workflow, options } = await launchAgent(launch, { store });
        const session = runtime.session(agent, SESSION, { records: options.records, tenant });
        // This logs the flags, and finishes any dream that a crash cut short.
        await session.create();
        const { state } = await session.status();
        let result = await session.resume();
        if (cron) {
          const scheduled = runtime.session(workflow as Tool, SESSION, { tenant });
          const schedule = await scheduled.schedule("dream", { since, apply }, { cron, timeZone });
          if (flags.json) await printJson(schedule);
          const daemon = await daemonFor(flags);
          await daemon?.host.open(SESSION, {});
          return inform(`Scheduled as "dream". ${scheduleAdvice(flags, daemon !== undefined)}`);
        }
        if (state === "idle") result = await session.call("dream", { since, apply });
        if (result.status === "completed") return show(result.output as DreamReport, flags);
        const { code = "dream-stopped", message = `The dream ended as ${result.status}.` } = result.error ?? {};
        reportError(new PerdureError(code, `${message}\nTo continue, run the same command again.`), flags.json);
        process.exitCode = EXIT[result.status];
      }),
    );

async function show(report: DreamReport, { json, tenant }: Flags): Promise<void> {
  if (json) return printJson(report);
  for (const reason of report.dropped) warn(`Left out ${excerpt(reason, 300)}`);
  for (const change of report.changes) {
    const scope = { "--cwd": change.workspace, "--tenant": tenant, "--user": change.user };
    const where = Object.entries(scope).flatMap(([flag, value]) => (value ? [flag, value] : []));
    const [purpose, verb] = change.state === "held" ? ["To accept it", "accept"] : ["To roll it back", "rollback"];
    await print(
      `${describeMemoryChange(change)}\n${purpose}, run:\n  ${commandLine(["memory", verb, change.id], where)}\n`,
    );
  }
  await print(
    `Read ${pluralise(report.sessions, "session")} with something new, and found ${pluralise(report.changes.length, "change")}.`,
  );
}
