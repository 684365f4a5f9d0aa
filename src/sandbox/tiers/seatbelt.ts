import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type Area, Layout } from "../layout/layout.ts";
import { realPath } from "../protocol/file-rules.ts";
import { listenOnLoopback, portOf } from "../protocol/tunnels.ts";
import { confinedSetup, wallProgram } from "./inside.ts";
import { type Launcher, PROXY_PRELOAD, SUPERVISOR } from "./launch.ts";

/** What any program needs. `kern.procargs2` is left out, since it gives away other processes' environments. */
const BASE = `(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow ipc-posix-sem ipc-posix-shm)
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.version" "kern.hostname" "kern.argmax" "kern.boottime" "kern.ngroups" "kern.maxfilesperproc"
    "kern.maxproc" "kern.usrstack64" "kern.secure_kernel" "sysctl.proc_cputype" "sysctl.proc_translated" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.logger" "com.apple.logd"))
(allow file-read-metadata)
(allow file-read* (literal "/" "/dev/random" "/dev/urandom" "/dev/autofs_nowait"))
(allow file-read* file-write-data file-ioctl (literal "/dev/null" "/dev/zero" "/dev/dtracehelper") (subpath "/dev/fd"))
(allow network-bind network-inbound (local ip "localhost:*"))`;

const quoted = (text: string) => `"${text.replace(/["\\]/g, "\\$&")}"`;

/** The last rule that matches wins, so parents come before their children. */
export function seatbeltProfile(areas: readonly Area[], temporary: string, proxyPort?: number): string {
  const rules = areas
    .toSorted((a, b) => a.path.length - b.path.length)
    .flatMap(({ path, access }) => [
      `(${access === "hidden" ? "deny" : "allow"} file-read* (subpath ${quoted(path)}))`,
      `(${access === "write" ? "allow" : "deny"} file-write* (subpath ${quoted(path)}))`,
    ]);
  // A folder that could be renamed would carry what is protected in it away from its rule.
  const pins = areas.map(({ path }) => `(deny file-write-unlink (literal ${quoted(path)}))`);
  const network = [
    `(allow system-socket (socket-domain AF_UNIX))`,
    `(allow network-bind network-inbound network-outbound (subpath ${quoted(temporary)}))`,
    // Loopback is the host's own here, so the proxy's is the only port that can be reached.
    ...(proxyPort ? [`(allow network-outbound (remote ip "localhost:${proxyPort}"))`] : []),
  ];
  return [BASE, ...rules, ...pins, ...network].join("\n");
}

/** macOS: the host's own file system, filtered by a profile. */
export const seatbelt: Launcher = async (policy, programs) => {
  const program = wallProgram(
    "/usr/bin/sandbox-exec",
    policy,
    "Seatbelt is part of macOS. On Linux, choose bubblewrap.",
  );
  for (const name of ["receipts", "outside"]) mkdirSync(join(policy.directory, name), { recursive: true, mode: 0o700 });
  const directory = realPath(policy.directory);
  const temporary = realPath(mkdtempSync(join(tmpdir(), "perdure-")));
  const layout = new Layout(policy, { system: true, mounts: false });
  await layout.plan();

  const shared = confinedSetup(policy, layout, join(programs.folder, PROXY_PRELOAD));
  const caches = { XDG_CACHE_HOME: join(temporary, "cache"), npm_config_cache: join(temporary, "npm") };
  const environment = { TMPDIR: temporary, GIT_CONFIG_GLOBAL: "/dev/null", ...caches, ...shared.environment };
  const proxy = shared.proxy && { ...shared.proxy, port: await freePort() };
  const readable = [programs.folder, programs.ripgrep, process.execPath, join(directory, "outside")];
  const added: Area[] = [
    ...readable.map((path): Area => ({ path: realPath(path), access: "read" })),
    ...[temporary, join(directory, "receipts")].map((path): Area => ({ path, access: "write" })),
  ];
  const profile = seatbeltProfile([...layout.areas, ...added], temporary, proxy?.port);
  const paths = { receipts: join(directory, "receipts"), scratch: temporary, ripgrep: programs.ripgrep };
  return {
    program,
    args: ["-p", profile, process.execPath, join(programs.folder, SUPERVISOR)],
    setup: { ...shared, ...paths, environment, proxy, rules: layout.rules(added) },
    layout,
    sharesNetwork: true,
    cleanUp: () => rmSync(temporary, { recursive: true, force: true }),
    remedy: () => "Seatbelt cannot start inside another sandbox. To run with none, pass --sandbox off.",
  };
};

/** The profile has to name the port before the supervisor can listen on it. */
async function freePort(): Promise<number> {
  const server = await listenOnLoopback(0, (socket) => socket.destroy());
  const port = portOf(server);
  await new Promise((closed) => server.close(closed));
  return port;
}
