import { mkdirSync, mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { messageOf, PerdureError, type Problem } from "../core/errors.ts";
import { installedPrograms } from "./programs.ts";
import { plainPath } from "./receipt-paths.ts";
import type { Sandbox, SandboxPolicy, Tier } from "./sandbox.ts";
import { SupervisedSandbox } from "./supervised-sandbox.ts";
import { type Launch, type Launcher, RUNTIME_FOLDER, SWEEPER } from "./tiers/launch.ts";
import { unconfined } from "./tiers/unconfined.ts";

export * from "./sandbox.ts";

const DEFAULT_TIER: Tier = { kind: process.platform === "darwin" ? "seatbelt" : "bubblewrap" };

const NO_WINDOWS = 'Commands cannot run on Windows itself. Run "wsl --install", and run this program inside WSL.';

async function launcherOf(tier: Tier): Promise<Launcher> {
  switch (tier.kind) {
    case "bubblewrap":
      return (await import("./tiers/bubblewrap.ts")).bubblewrap;
    case "seatbelt":
      return (await import("./tiers/seatbelt.ts")).seatbelt;
    case "gvisor":
      return (await import("./tiers/gvisor.ts")).gvisor;
    case "container":
      return (await import("./tiers/container.ts")).container(tier);
    case "ssh":
      return (await import("./tiers/ssh.ts")).ssh(tier);
  }
}

/** Makes a sandbox. Nothing is started, read or written until its first use. No receipt keeps any of `secrets`. */
export function createSandbox(given: SandboxPolicy, secrets: readonly string[] = []): Sandbox {
  if (process.platform === "win32") throw new PerdureError("sandbox-unavailable", NO_WINDOWS);
  // Copied, since `setRules` changes it.
  const policy = { ...given };
  const tier = policy.tier ?? DEFAULT_TIER;
  const seesHostPaths = policy.mode === "off" || tier.kind === "seatbelt";
  const launch = async (launcher: Launcher, isLocal: boolean): Promise<Launch> => {
    if (isLocal) for (const folder of [policy.workspace, ...(policy.addedDirectories ?? [])]) expectFolder(folder);
    // Paths that were given out before a restart must work again.
    if (seesHostPaths) plainPath(policy.directory);
    const programs = await installedPrograms();
    return { ...(await launcher(policy, programs)), sweeper: join(programs.folder, SWEEPER) };
  };
  return new SupervisedSandbox(policy, {
    confined: async () => launch(await launcherOf(tier), tier.kind !== "ssh"),
    unconfined: () => launch(unconfined, true),
    secrets,
    shownAt: seesHostPaths ? undefined : RUNTIME_FOLDER,
  });
}

function expectFolder(path: string): void {
  if (statSync(path, { throwIfNoEntry: false })?.isDirectory()) return;
  throw new PerdureError(
    "sandbox-unavailable",
    `${path} is not a folder. Make it, or choose another for the workspace.`,
  );
}

export type SandboxProbe = { ok: true; tier: Tier["kind"] } | { ok: false; tier: Tier["kind"]; problem: Problem };

/** Runs a command in a real sandbox, to learn whether a tier works here and, if not, how to fix it. */
export async function probeSandbox(tier: Tier = DEFAULT_TIER): Promise<SandboxProbe> {
  const failure = (message: string) =>
    ({ ok: false, tier: tier.kind, problem: { code: "sandbox-unavailable", message } }) as const;
  if (process.platform === "win32") return failure(NO_WINDOWS);
  const root = mkdtempSync(join(tmpdir(), "perdure-probe-"));
  const workspace = tier.kind === "ssh" ? "/usr" : join(root, "workspace");
  mkdirSync(join(root, "workspace"));
  const sandbox = createSandbox({ mode: "read-only", workspace, directory: join(root, "probe"), tier });
  try {
    const { ending, output } = await sandbox.exec({ command: "true", key: "probe", timeout: 30_000 });
    if (ending.kind === "exited" && ending.code === 0) return { ok: true, tier: tier.kind };
    throw new Error(`The sandbox starts, but cannot run bash: ${output.head.trim() || ending.kind}.`);
  } catch (error) {
    return failure(messageOf(error));
  } finally {
    await sandbox.close();
    rmSync(root, { recursive: true, force: true });
  }
}
