import { spawnSync } from "node:child_process";
import type { Command } from "commander";
import { PerdureError } from "../../core/errors.ts";
import { withoutCredentials } from "../../host/credentials.ts";
import { chooseModels } from "../../host/models.ts";
import { probeSandbox } from "../../sandbox/index.ts";
import { loadSettings } from "../../settings/load.ts";
import type { Settings } from "../../settings/settings.ts";
import { EXIT, problemOf } from "../exit.ts";
import { type LaunchFlags, withStoreFlags } from "../flags.ts";
import { checkLive } from "../live-check.ts";
import { paint, print, printable, printJson } from "../output.ts";
import { withRuntime } from "../sessions.ts";

/** A `warning` is something to know, and a `problem` stops a run. */
interface Finding {
  state: "ok" | "warning" | "problem";
  detail: string;
}

const ok = (detail: string): Finding => ({ state: "ok", detail });
const COLOURS = { ok: "green", warning: "yellow", problem: "red" } as const;

export default (command: Command) =>
  withStoreFlags(command)
    .description("Check your set-up, and explain how to fix any problem")
    .option("-m, --model <id>", "also try this model for real, with two short requests")
    .option("--base-url <url>", "its server")
    .action(async (flags: LaunchFlags) => {
      const findings = [];
      for (const [name, check] of Object.entries(checksFor(flags))) {
        const { state, detail } = await runCheck(check);
        findings.push({ name, state, detail });
        if (state === "problem") process.exitCode = EXIT.failed;
        if (flags.json) continue;
        const lines = printable(detail).replaceAll("\n", `\n${" ".repeat(19)}`);
        await print(`${paint(COLOURS[state], state.padEnd(7), process.stdout)}  ${name.padEnd(8)}  ${lines}`);
      }
      if (flags.json) await printJson(findings);
    });

async function runCheck(check: () => Finding | Promise<Finding>): Promise<Finding> {
  try {
    return await check();
  } catch (error) {
    const { code, message } = problemOf(error);
    // The demo and the library need no model.
    return { state: code === "no-model" ? "warning" : "problem", detail: message };
  }
}

function checksFor(flags: LaunchFlags): Record<string, () => Finding | Promise<Finding>> {
  let settings: Settings = {};
  return {
    node: () => ok(`${process.version} on ${process.platform} ${process.arch}`),
    settings() {
      const loaded = loadSettings();
      settings = loaded.settings;
      return loaded.warnings.length > 0 ? { state: "warning", detail: loaded.warnings.join("\n") } : ok("valid");
    },
    store: () =>
      withRuntime(flags, async (runtime, store) => {
        await runtime.list({ limit: 1 });
        await runtime.store.check?.();
        return ok(withoutCredentials(store));
      }),
    async sandbox() {
      if (settings.sandbox?.mode === "off") return { state: "warning", detail: "The settings turn it off." };
      const probe = await probeSandbox(settings.sandbox?.tier);
      if (!probe.ok) throw new PerdureError(probe.problem.code, probe.problem.message);
      return ok(`${probe.tier} runs commands`);
    },
    git() {
      const { status, stdout } = spawnSync("git", ["--version"], { encoding: "utf8" });
      return status === 0 ? ok(stdout.trim()) : { state: "warning", detail: "Undo and diff need git. Install it." };
    },
    async model() {
      const { model, reason } = await chooseModels(flags, undefined, settings);
      if (flags.model) return ok(`${model.id} ${await checkLive(model)}`);
      return ok(`${model.id}${reason ? `, since ${reason}` : ""}. To try it for real, add: --model ${model.id}`);
    },
  };
}
