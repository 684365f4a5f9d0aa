import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { basename } from "node:path";
import type { Tier } from "../sandbox.ts";
import { type Mount, mountedSandbox, OURS, supervisorCommand, wallProgram } from "./inside.ts";
import type { Launcher } from "./launch.ts";

type ContainerTier = Extract<Tier, { kind: "container" }>;

/** Docker, Podman, or another engine with their command line. With Kata as its runtime, the wall is a virtual machine. */
export function container(tier: ContainerTier): Launcher {
  return async (policy, programs) => {
    const engine = tier.engine ?? "docker";
    const program = wallProgram(engine, policy, "Install it, or name another engine.");
    const { layout, mounts, setup } = await mountedSandbox(policy, programs, { system: false });
    const name = `perdure-${randomUUID()}`;
    return {
      program,
      args: containerArguments(tier, name, mounts),
      // The engine's client needs the user's settings to find it. It passes none of them on.
      environment: process.env,
      setup,
      layout,
      // Killing the client does not stop the container.
      cleanUp: () =>
        new Promise((done) => execFile(program, ["rm", "--force", name], { timeout: 30_000 }, () => done())),
      remedy: () => `Check that \`${engine} run --rm ${tier.image} node --version\` works.`,
    };
  };
}

function containerArguments(
  { engine, image, runtime }: ContainerTier,
  name: string,
  mounts: readonly Mount[],
): string[] {
  const uid = process.getuid?.();
  const isPodman = basename(engine ?? "") === "podman";
  const [shell = "", ...command] = supervisorCommand("node");
  return [
    ...["run", "--rm", "--interactive", `--name=${name}`, "--log-driver=none"],
    ...["--network=none", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"],
    `--user=${uid}:${process.getgid?.()}`,
    ...(isPodman ? ["--http-proxy=false", ...(uid === 0 ? [] : ["--userns=keep-id"])] : []),
    ...(runtime ? [`--runtime=${runtime}`] : []),
    ...mounts.flatMap(mountArguments),
    ...[`--entrypoint=${shell}`, "--", image, ...command],
  ];
}

function mountArguments(mount: Mount): string[] {
  // An engine cannot make links, and needs no folder made to hold ours.
  if (mount.kind === "link" || mount.path === OURS) return [];
  if (mount.kind === "memory") {
    const size = mount.bytes ? `,size=${Math.ceil(mount.bytes)}` : "";
    return [`--tmpfs=${mount.path}:${mount.writable ? "rw,exec,mode=1777" : "ro"}${size}`];
  }
  // The value is a line of CSV, so a comma in a file's name would otherwise add an option.
  const fields = [
    "type=bind",
    `source=${mount.source}`,
    `target=${mount.path}`,
    ...(mount.writable ? [] : ["readonly"]),
  ];
  return [`--mount=${fields.map((field) => `"${field.replaceAll('"', '""')}"`).join(",")}`];
}
