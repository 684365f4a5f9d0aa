import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { Log } from "../runtime/log.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { isWithin } from "../sandbox/protocol/file-rules.ts";
import { MAX_FILE_BYTES, type Sandbox } from "../sandbox/sandbox.ts";
import { perdureHome } from "../settings/home.ts";
import { loadSettings } from "../settings/load.ts";
import type { SessionRow } from "../store/store.ts";

/** Files are read from inside a sandbox, so that a symbolic link which a command plants cannot lead out of it. */
export async function workspaceFile({ store, services }: Runtime, row: SessionRow, path: string): Promise<Buffer> {
  const protectedPaths = store.file ? [store.file] : [];
  const { workspace } = row;
  if (!workspace)
    throw new PerdureError("file-not-found", `The session ${row.name} has no workspace, and so no files.`);
  const { confinementOf } = await import("../coding/confinement.ts");
  const { createSandbox } = await import("../sandbox/index.ts");
  const agent = await services.agents.of(row, (await new Log(store, row).load()).state);
  // Nobody can be asked here, so what needs asking is refused.
  const { deny = [], ask = [] } = agent.permissions ?? {};
  const place = { workspace, home: perdureHome(), settings: loadSettings({ workspace }).settings, protectedPaths };
  const { policy } = confinementOf({ ...place, sandbox: "read-only", permissions: { deny: [...deny, ...ask] } });
  const directory = await mkdtemp(join(tmpdir(), "perdure-files-"));
  const sandbox = createSandbox({ ...policy, directory });
  try {
    return await fetchFile(sandbox, policy.workspace, path);
  } finally {
    await sandbox.close();
    await rm(directory, { recursive: true, force: true });
  }
}

async function fetchFile(sandbox: Sandbox, workspace: string, path: string): Promise<Buffer> {
  const { realPath, kind, size } = await sandbox.stat(path);
  if (!isWithin(workspace, realPath)) {
    throw new PerdureError("forbidden", `${path} lies outside the workspace. Give a path inside it.`);
  }
  if (kind === "directory") {
    const listing = ["--files", "--hidden", "--sort=path", "--glob=!.git", "--", realPath];
    const { stdout } = await sandbox.ripgrep(listing, { maxBytes: MAX_FILE_BYTES });
    return Buffer.from(`\n${stdout}`.replaceAll(`\n${workspace}/`, "\n").slice(1));
  }
  if (size <= MAX_FILE_BYTES) return (await sandbox.read(realPath)).data;
  throw new PerdureError("too-large", `${path} is over ${MAX_FILE_BYTES} bytes. Split it with a command first.`);
}
