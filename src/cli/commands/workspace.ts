import { randomUUID } from "node:crypto";
import { realpathSync, rmSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import type { Command } from "commander";
import type { Confinement } from "../../coding/confinement.ts";
import { hiddenIn } from "../../coding/history/hidden.ts";
import { PerdureError } from "../../core/errors.ts";
import { confinementIn } from "../../host/confinement.ts";
import { startEgressProxy } from "../../sandbox/egress/proxy.ts";
import { createSandbox } from "../../sandbox/index.ts";
import { readManifest } from "../../settings/manifest.ts";
import { Bucket } from "../../store/bucket.ts";
import { buildWorkspace, collectOutputs, isBucket } from "../../workspace/manifest.ts";
import { existing, repeatable } from "../flags.ts";
import { inform, print, printable, printJson, warn } from "../output.ts";

export default (command: Command) => {
  command.description("Build a workspace from a manifest, or collect its outputs");
  command
    .command("build")
    .description("Fetch the sources, copy the mounts, and run the set-up command in the sandbox")
    .argument("<manifest>", "the manifest's file", existing("file"))
    .argument("<folder>", "where to build: a folder that is new or empty")
    .option(
      "--allow <path>",
      "let it take files from here, beyond its own folder (repeatable)",
      repeatable((path) => (isBucket(path) ? path : resolve(path))),
    )
    .option("--json", "print JSON")
    .action(build);
  command
    .command("outputs")
    .description("Copy the manifest's outputs out of a workspace")
    .argument("<manifest>", "the manifest's file", existing("file"))
    .argument("<workspace>", "the workspace that was built from it", existing("directory"))
    .argument("<folder>", "where to copy them: a folder that is new or empty")
    .action(outputs);
};

async function build(file: string, folder: string, { allow, json }: { allow?: string[]; json?: boolean }) {
  const manifest = readManifest(file);
  const base = dirname(file);
  const commits = await buildWorkspace(manifest, folder, {
    base,
    allow,
    hidden: hiddenIn(confinementIn(base).policy),
    download: (url) => new Bucket(url).files(),
    setUp: (command) => setUp(command, confinementIn(folder)),
  });
  const workspace = realpathSync(folder);
  if (json) return printJson({ workspace, commits });
  for (const [position, commit] of commits.entries()) {
    inform(printable(`${manifest.sources?.[position]?.path ?? "."} is at ${commit}`));
  }
  await print(printable(workspace));
}

function outputs(file: string, workspace: string, folder: string): void {
  const missing = collectOutputs(readManifest(file), workspace, folder, hiddenIn(confinementIn(workspace).policy));
  if (!missing.length) return;
  throw new PerdureError("missing-output", `The workspace has no ${missing.join(", ")}. The rest were copied.`);
}

async function setUp(command: string, { home, policy, current, credentials }: Confinement): Promise<void> {
  const refusals = new Set<string>();
  const onRefused = ({ message }: { message: string }) => void refusals.add(message);
  const proxy = await startEgressProxy({ home, credentials, allowed: () => current().hosts, onRefused });
  const directory = join(home, "sandboxes", randomUUID());
  const egress = { socket: proxy.socket, caFile: proxy.caFile };
  // A manifest may be untrusted, so its command is sandboxed whatever mode the user works in.
  const sandbox = createSandbox({ ...policy, mode: "workspace-write", directory, egress });
  try {
    const onOutput = (text: string) => void process.stderr.write(printable(text));
    const { ending } = await sandbox.exec({ command, key: "setup", onOutput });
    for (const message of refusals) warn(message);
    if (ending.kind === "exited" && ending.code === 0) return;
    const how = ending.kind === "exited" ? `exited with ${ending.code}` : `was stopped (${ending.kind})`;
    throw new PerdureError("setup-failed", `The set-up command ${how}. Its files are left in ${policy.workspace}.`);
  } finally {
    await sandbox.close();
    await proxy.close();
    rmSync(directory, { recursive: true, force: true });
  }
}
