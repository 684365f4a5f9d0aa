import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import type { Tier } from "../sandbox.ts";
import { type Mount, mountedSandbox, supervisorCommand, tierProgram } from "./inside.ts";
import { type Launcher, RUNTIME_FOLDER } from "./launch.ts";

type ContainerTier = Extract<Tier, { kind: "container" }>;

/** Docker, Podman, or another engine with their command line. With Kata as its runtime, the sandbox is a virtual machine. */
export function container(tier: ContainerTier): Launcher {
  return async (policy, programs) => {
    const engine = tier.engine ?? "docker";
    const program = tierProgram(engine, policy, "Install it, or name another engine.");
    const { layout, mounts, setup } = await mountedSandbox(policy, programs, { system: false });
    const name = `perdure-${randomUUID()}`;
    return {
      program,
      args: containerArguments(tier, name, mounts, await engineOf(program)),
      // The engine's client needs the user's settings to find it.
      environment: process.env,
      setup: { ...setup, inImage: true },
      layout,
      // Killing the client does not stop the container.
      cleanUp: async () => void (await outputOf(program, ["rm", "--force", name])),
      remedy: () => `Check that \`${engine} run --rm ${tier.image} node --version\` works.`,
    };
  };
}

const outputOf = (program: string, args: string[]) =>
  new Promise<string>((done) => execFile(program, args, { timeout: 30_000 }, (_, stdout) => done(stdout)));

type Engine = "podman" | "docker" | "rootless-docker";

async function engineOf(program: string): Promise<Engine> {
  // Podman is often installed under Docker's name.
  if (/podman/i.test(await outputOf(program, ["--version"]))) return "podman";
  const options = await outputOf(program, ["info", "--format", "{{json .SecurityOptions}}"]);
  return options.includes("name=rootless") ? "rootless-docker" : "docker";
}

/** An engine fills these from the user's proxy settings, password and all, unless they are given. */
const NO_PROXIES = ["http", "https", "ftp", "all", "no"]
  .flatMap((scheme) => [`${scheme}_proxy`, `${scheme.toUpperCase()}_PROXY`])
  .map((name) => `--env=${name}=`);

function containerArguments(
  { image, runtime }: ContainerTier,
  name: string,
  mounts: readonly Mount[],
  engine: Engine,
): string[] {
  const isPodman = engine === "podman";
  const uid = process.getuid?.();
  const [shell = "", ...command] = supervisorCommand("node");
  return [
    ...["run", "--rm", "--interactive", `--name=${name}`, "--log-driver=none"],
    ...["--network=none", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"],
    // SELinux would refuse every bind, and the alternative is to relabel the user's files.
    "--security-opt=label=disable",
    // Under rootless Docker, the container's root is the user, and no other id can write their files.
    engine === "rootless-docker" ? "--user=0:0" : `--user=${uid}:${process.getgid?.()}`,
    ...(isPodman && uid !== 0 ? ["--userns=keep-id"] : []),
    ...NO_PROXIES,
    ...(runtime ? [`--runtime=${runtime}`] : []),
    ...mounts.flatMap((mount) => mountArguments(mount, isPodman)),
    ...[`--entrypoint=${shell}`, "--", image, ...command],
  ];
}

function mountArguments(mount: Mount, isPodman: boolean): string[] {
  // An engine cannot make links, and needs no folder made to hold ours.
  if (mount.kind === "link" || mount.path === RUNTIME_FOLDER) return [];
  if (mount.kind === "memory") {
    const size = mount.bytes ? `,size=${Math.ceil(mount.bytes)}` : "";
    // Podman would fill it with a copy of the very files that it is there to hide.
    const empty = isPodman ? ",notmpcopyup" : "";
    return [`--tmpfs=${mount.path}:${mount.writable ? "rw,exec,mode=1777" : "ro"}${size}${empty}`];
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
