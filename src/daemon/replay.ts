import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import type { ReplayRequest } from "../host/console.ts";
import type { ReplayReport } from "../observe/replay.ts";
import type { SessionRow } from "../store/store.ts";
import { MAIN } from "./address.ts";
import type { Environment } from "./environment.ts";

/** Runs `perdure replay` in a subprocess, since the daemon never loads a user's module. */
export async function replayInSubprocess(
  env: Environment,
  { name, tenant }: SessionRow,
  { from = 1, model, current, instructions, signal }: ReplayRequest,
): Promise<ReplayReport> {
  const folder = await mkdtemp(join(tmpdir(), "perdure-replay-"));
  try {
    const file = join(folder, "instructions");
    await writeFile(file, instructions ?? "");
    const flags = [
      ...["--json", `--tenant=${tenant}`, `--from=${from}`],
      ...(model ? [`--model=${model}`] : []),
      ...(current ? ["--current"] : []),
      ...(instructions === undefined ? [] : [`--instructions=${file}`]),
    ];
    const options = { env, signal, maxBuffer: Number.POSITIVE_INFINITY };
    const printed = await new Promise<string>((resolve) =>
      execFile(process.execPath, [MAIN, "replay", ...flags, "--", name], options, (_, stdout) => resolve(stdout)),
    );
    if (!printed) throw new PerdureError("agent-crashed", `The replay gave no result. Try: perdure replay ${name}`);
    const report = JSON.parse(printed);
    if (report.error) throw new PerdureError(report.error.code, report.error.message);
    return report;
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
