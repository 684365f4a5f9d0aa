import { statSync } from "node:fs";
import { smallText } from "../layout/machine.ts";
import { type Mount, mountedSandbox, supervisorCommand, tierProgram } from "./inside.ts";
import { type Launcher, RUNTIME_FOLDER } from "./launch.ts";

const INSTALL = "Install it with `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`.";
const LAST_RESORT = "To run with no sandbox at all, pass --sandbox off.";

/** Linux namespaces: no network, no other process, and only the planned mounts. */
export const bubblewrap: Launcher = async (policy, programs) => {
  const program = tierProgram("bwrap", policy, `${INSTALL} ${LAST_RESORT}`);
  const { layout, mounts, setup } = await mountedSandbox(policy, programs, { system: true });
  const sealed = mounts.filter((mount) => mount.kind === "memory" && !mount.writable).map(({ path }) => path);
  const args = [
    ...["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"],
    ...["--as-pid-1", "--die-with-parent", "--new-session"],
    ...privileges(layout.workspace),
    ...mounts.flatMap(argumentsOf),
    ...["--proc", "/proc", "--dev", "/dev"],
    ...sealed.flatMap((path) => ["--remount-ro", path]),
    ...(mounts.some(({ path }) => path === "/") ? [] : ["--remount-ro", "/"]),
    ...["--chdir", "/", "--"],
    ...supervisorCommand(`${RUNTIME_FOLDER}/node/bin/node`),
  ];
  return { program, args, setup, layout, remedy: (stderr) => bubblewrapRemedy(stderr, program) };
};

/** Root, in another user's workspace, keeps only the rights over files that it needs to work there. */
function privileges(workspace: string): string[] {
  const isGuest = process.getuid?.() === 0 && statSync(workspace).uid !== 0;
  if (!isGuest) return ["--unshare-user-try", "--cap-drop", "ALL"];
  return [
    "--cap-drop",
    "ALL",
    ...["CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_CHOWN"].flatMap((name) => ["--cap-add", name]),
  ];
}

function argumentsOf(mount: Mount): string[] {
  switch (mount.kind) {
    case "bind":
      return [mount.writable ? "--bind" : "--ro-bind", mount.source, mount.path];
    case "memory":
      return [...(mount.bytes ? ["--size", String(Math.ceil(mount.bytes))] : []), "--tmpfs", mount.path];
    case "link":
      return ["--symlink", mount.target, mount.path];
  }
}

/** Why this kernel refuses bubblewrap, and what to do. `setting` reads a file under `/proc/sys`. */
export function bubblewrapRemedy(
  stderr: string,
  program: string,
  setting = (name: string) => smallText(`/proc/sys/${name}`)?.trim(),
): string {
  if (!/namespace|uid map|RTM_NEW|not permitted|Permission denied/i.test(stderr)) return LAST_RESORT;
  if (setting("kernel/apparmor_restrict_unprivileged_userns") === "1") {
    const profile = `abi <abi/4.0>, profile bwrap ${program} flags=(unconfined) { userns, }`;
    const command = `echo '${profile}' | sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap`;
    return `AppArmor forbids user namespaces, as on Ubuntu 24.04. Allow them for bubblewrap alone with: ${command}`;
  }
  if (setting("kernel/unprivileged_userns_clone") === "0") {
    return "User namespaces are off. Turn them on with: sudo sysctl kernel.unprivileged_userns_clone=1";
  }
  if (setting("user/max_user_namespaces") === "0") {
    return "User namespaces are off. Turn them on with: sudo sysctl user.max_user_namespaces=15000";
  }
  const options =
    "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined";
  return `This system forbids new namespaces. If it is a container, start it with ${options}. ${LAST_RESORT}`;
}
