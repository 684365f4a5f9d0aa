import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import { type Area, Layout } from "../layout/layout.ts";
import { realPath } from "../protocol/file-rules.ts";
import { confinedSetup, tierProgram } from "./inside.ts";
import { type Launcher, PROXY_PRELOAD, SUPERVISOR } from "./launch.ts";
import { type LoopbackPorts, loopbackPorts } from "./macos-ports.ts";

/**
 * What any program needs. Left out on purpose: `kern.procargs2`, which gives away other processes' environments; `trustd`,
 * which fetches the URLs that a certificate names, past the proxy; and terminals that were not opened inside.
 */
const BASE = `(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow ipc-posix-sem ipc-posix-shm)
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.version" "kern.hostname" "kern.argmax" "kern.boottime" "kern.ngroups" "kern.maxfilesperproc"
    "kern.maxproc" "kern.usrstack64" "kern.secure_kernel" "sysctl.proc_cputype" "sysctl.proc_translated" "vm.loadavg"
    "kern.maxfiles" "kern.tcsm_available" "kern.tcsm_enable" "kern.willshutdown" "kern.ipc.somaxconn"
    "machdep.ptrauth_enabled" "security.mac.lockdown_mode_state")
  (sysctl-name-prefix "kern.proc.pid.") (sysctl-name-prefix "kern.proc.pgrp.") (sysctl-name-prefix "net.routetable."))
(allow sysctl-write (sysctl-name "kern.grade_cputype" "kern.tcsm_enable"))
(allow pseudo-tty)
(allow file-read* file-write-data file-ioctl (literal "/dev/ptmx" "/dev/tty"))
(allow file-read* file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.logger" "com.apple.logd"))
(allow file-read-metadata)
(allow file-read* (literal "/" "/dev/random" "/dev/urandom" "/dev/autofs_nowait"))
(allow file-read* file-write-data file-ioctl (literal "/dev/null" "/dev/zero" "/dev/dtracehelper") (subpath "/dev/fd"))
(allow network-bind network-inbound (local ip "localhost:*"))`;

const quoted = (text: string) => `"${text.replace(/["\\]/g, "\\$&")}"`;

/** The last rule that matches wins, so parents come before their children. */
export function seatbeltProfile(areas: readonly Area[], temporary: string, ports: Partial<LoopbackPorts>): string {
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
    // A test can reach the server that it starts, but none that was there before the sandbox.
    ...(ports.closed ? [`(allow network-outbound (remote tcp "localhost:*"))`] : []),
    ...(ports.closed ?? []).map((port) => `(deny network-outbound (remote tcp "localhost:${port}"))`),
    ...(ports.proxy ? [`(allow network-outbound (remote tcp "localhost:${ports.proxy}"))`] : []),
  ];
  return [BASE, ...rules, ...pins, ...network].join("\n");
}

/** Points programs at the sandbox's own folder, where by default they would use the user's. */
const variablesFor = (temporary: string) => ({
  TMPDIR: temporary,
  // Apple's `mktemp` and frameworks ignore TMPDIR. They use the user's temporary folder, with this subfolder added.
  DIRHELPER_USER_DIR_SUFFIX: basename(temporary),
  // The cache of the shims behind /usr/bin/git and cc. The user's own decides what they run, so it must stay unwritable.
  xcrun_db: join(temporary, "xcrun_db"),
  TMPPREFIX: join(temporary, "zsh"),
  XDG_CACHE_HOME: join(temporary, "cache"),
  CLANG_MODULE_CACHE_PATH: join(temporary, "cache/clang"),
  npm_config_cache: join(temporary, "npm"),
  CARGO_HOME: join(temporary, "cargo"),
  GOPATH: join(temporary, "go"),
  GOCACHE: join(temporary, "cache/go"),
  // Go makes its modules read-only, and then they could not be deleted.
  GOFLAGS: "-modcacherw",
  // From 1.27, Go then checks certificates by itself, with no `trustd`.
  SSL_CERT_FILE: "/etc/ssl/cert.pem",
  GODEBUG: "x509sslcertoverrideplatform=1",
  GIT_CONFIG_GLOBAL: "/dev/null",
});

/** macOS: the host's own file system, filtered by a profile. */
export const seatbelt: Launcher = async (policy, programs) => {
  const program = tierProgram(
    "/usr/bin/sandbox-exec",
    policy,
    "Seatbelt is part of macOS. On Linux, choose bubblewrap.",
  );
  for (const name of ["receipts", "outside"]) mkdirSync(join(policy.directory, name), { recursive: true, mode: 0o700 });
  const directory = realPath(policy.directory);
  const layout = new Layout(policy, { system: true, mounts: false });
  const [ports] = await Promise.all([loopbackPorts(), layout.plan()]);
  const usersTemporary = execFileSync("/usr/bin/getconf", ["DARWIN_USER_TEMP_DIR"], { encoding: "utf8", env: {} });
  const temporary = realPath(mkdtempSync(join(usersTemporary.trim(), "perdure-")));

  const shared = confinedSetup(policy, layout, join(programs.folder, PROXY_PRELOAD));
  const environment = { ...variablesFor(temporary), ...shared.environment };
  const proxy = shared.proxy && { ...shared.proxy, port: ports.proxy };
  const readable = [programs.folder, programs.ripgrep, process.execPath, join(directory, "outside")];
  const added: Area[] = [
    ...readable.map((path): Area => ({ path: realPath(path), access: "read" })),
    ...[temporary, join(directory, "receipts")].map((path): Area => ({ path, access: "write" })),
  ];
  // With no proxy of its own, the port stays closed, since another sandbox's proxy may take it.
  const profile = seatbeltProfile([...layout.areas, ...added], temporary, { ...ports, proxy: proxy?.port });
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
