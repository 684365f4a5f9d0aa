import { randomUUID } from "node:crypto";
import { mkdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { type Mount, mountedSandbox, supervisorCommand, tierProgram } from "./inside.ts";
import { type Launcher, RUNTIME_FOLDER } from "./launch.ts";

/** gVisor: commands talk to a kernel in user space, and never to the host's. */
export const gvisor: Launcher = async (policy, programs) => {
  const program = tierProgram("runsc", policy, "Install it with `sudo apt install runsc`.");
  const { layout, mounts, setup } = await mountedSandbox(policy, programs, { system: true });
  const bundle = join(policy.directory, "gvisor");
  const cleanUp = () => rmSync(bundle, { recursive: true, force: true });
  cleanUp();
  writeBundle(bundle, mounts);
  const args = [
    ...["--root", join(bundle, "state"), "--network=none", "--ignore-cgroups"],
    ...(process.getuid?.() === 0 ? [] : ["--rootless"]),
    ...["run", "--bundle", bundle, `perdure-${randomUUID().slice(0, 8)}`],
  ];
  return {
    program,
    args,
    setup,
    layout,
    cleanUp,
    remedy: () => "Check that `sudo runsc --network=none do true` works.",
  };
};

/** An OCI bundle whose root is empty. */
function writeBundle(bundle: string, mounts: readonly Mount[]): void {
  const root = join(bundle, "root");
  mkdirSync(root, { recursive: true });
  // gVisor serves no device from the host, so a hidden file is covered by an empty one that nobody may open.
  const nothing = join(bundle, "nothing");
  writeFileSync(nothing, "", { mode: 0 });
  const entries: object[] = [{ destination: "/proc", type: "proc", source: "proc" }];
  for (const mount of mounts) {
    if (mount.kind === "link") {
      mkdirSync(dirname(join(root, mount.path)), { recursive: true });
      symlinkSync(mount.target, join(root, mount.path));
    } else if (mount.kind === "bind") {
      const source = mount.source === "/dev/null" ? nothing : mount.source;
      entries.push({ destination: mount.path, type: "bind", source, options: ["rbind", mount.writable ? "rw" : "ro"] });
    } else if (mount.path !== RUNTIME_FOLDER) {
      const options = [mount.writable ? "rw" : "ro", ...(mount.bytes ? [`size=${Math.ceil(mount.bytes)}`] : [])];
      entries.push({ destination: mount.path, type: "tmpfs", source: "tmpfs", options });
    }
  }
  const config = {
    ociVersion: "1.0.2",
    root: { path: root, readonly: true },
    process: {
      args: supervisorCommand(`${RUNTIME_FOLDER}/node/bin/node`),
      cwd: "/",
      env: [],
      user: { uid: 0, gid: 0 },
      capabilities: {},
      noNewPrivileges: true,
    },
    mounts: entries,
    linux: { namespaces: ["pid", "network", "ipc", "uts", "mount"].map((type) => ({ type })) },
  };
  writeFileSync(join(bundle, "config.json"), JSON.stringify(config));
}
