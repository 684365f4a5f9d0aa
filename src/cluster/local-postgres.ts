import { type ChildProcess, execFile, execFileSync, spawn } from "node:child_process";
import { randomBytes, randomInt } from "node:crypto";
import { once } from "node:events";
import {
  chownSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { promisify } from "node:util";
import { messageOf, PerdureError } from "../core/errors.ts";

const DEBIAN = "/usr/lib/postgresql";

/** A real PostgreSQL server on this machine's loopback, which ends when this process does. */
export interface LocalPostgres {
  url: string;
  /** Ends every connection as a crash would, and comes back on the same port once `meanwhile` has settled. */
  restart(meanwhile?: () => Promise<unknown>): Promise<void>;
  /** Also deletes the data, unless it is in a folder that was given. */
  stop(): Promise<void>;
}

/** The folder of PostgreSQL's server programs: on the path, or else where Debian keeps its newest. */
export function findPostgres(): string | undefined {
  const versions = existsSync(DEBIAN) ? readdirSync(DEBIAN).sort((a, b) => Number(b) - Number(a)) : [];
  const folders = [...(process.env.PATH ?? "").split(delimiter), ...versions.map((name) => join(DEBIAN, name, "bin"))];
  return folders.find((folder) => folder && ["initdb", "postgres"].every((name) => existsSync(join(folder, name))));
}

/** Whom to run a server as. PostgreSQL refuses to run as root. */
export function serverUser(): { uid: number; gid: number } | undefined {
  if (process.getuid?.() !== 0) return undefined;
  const id = (flag: string) => Number(execFileSync("id", [flag, "nobody"], { encoding: "utf8" }));
  return { uid: id("-u"), gid: id("-g") };
}

/** A port looks free until its server has started. */
const chosenPorts = new Set<number>();

/** Below the ports that the system hands out, so that no other socket takes it before its server starts or restarts. */
export async function freePort(): Promise<number> {
  const port = randomInt(11_000, 32_000);
  if (chosenPorts.has(port)) return freePort();
  chosenPorts.add(port);
  const server = createServer().listen(port, "127.0.0.1");
  try {
    await once(server, "listening");
  } catch (error) {
    if (Object(error).code === "EADDRINUSE") return freePort();
    throw error;
  }
  await once(server.close(), "close");
  return port;
}

/** Starts a server. As root, `folder` must be within reach of the user `nobody`. `settings` are PostgreSQL's own. */
export async function startPostgres(
  options: { folder?: string; settings?: Record<string, string> } = {},
): Promise<LocalPostgres> {
  const programs = findPostgres();
  if (!programs) {
    const remedy = "Install it (on Debian: apt-get install postgresql), or put the folder of initdb on PATH.";
    throw new PerdureError("store-unavailable", `PostgreSQL's server was not found. ${remedy}`);
  }
  const folder = resolve(options.folder ?? mkdtempSync(join(tmpdir(), "perdure-postgres-")));
  const port = await freePort();
  const settings = { port, listen_addresses: "127.0.0.1", unix_socket_directories: "", ...options.settings };
  const flags = Object.entries(settings).flatMap(([name, value]) => ["-c", `${name}=${value}`]);
  const discard = () => options.folder || rmSync(folder, { recursive: true, force: true });
  try {
    const password = await initialise(programs, folder, Boolean(options.folder));
    let server = await launch(programs, folder, flags);
    return {
      url: `postgres://perdure:${password}@127.0.0.1:${port}/postgres`,
      async restart(meanwhile) {
        await end(server, "SIGQUIT");
        try {
          await meanwhile?.();
        } finally {
          server = await launch(programs, folder, flags);
        }
      },
      async stop() {
        await end(server, options.folder ? "SIGINT" : "SIGQUIT");
        discard();
      },
    };
  } catch (cause) {
    discard();
    throw new PerdureError("store-unavailable", `PostgreSQL did not start in ${folder}: ${messageOf(cause)}`, {
      cause,
    });
  }
}

/** Gives the password, which keeps the machine's other users out. */
async function initialise(programs: string, folder: string, durable: boolean): Promise<string> {
  const passwordFile = join(folder, "password");
  if (!existsSync(join(folder, "data", "PG_VERSION"))) {
    const user = serverUser();
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    writeFileSync(passwordFile, randomBytes(16).toString("hex"), { mode: 0o600 });
    if (user) for (const path of [folder, passwordFile]) chownSync(path, user.uid, user.gid);
    const signIn = ["--username=perdure", "--pwfile=password", "--auth=scram-sha-256"];
    const flags = ["--pgdata=data", ...signIn, "--encoding=UTF8", "--no-locale", ...(durable ? [] : ["--no-sync"])];
    await promisify(execFile)(join(programs, "initdb"), flags, { cwd: folder, ...user });
  }
  return readFileSync(passwordFile, "utf8");
}

function launch(programs: string, folder: string, flags: string[]): Promise<ChildProcess> {
  const server = spawn(join(programs, "postgres"), ["-D", "data", ...flags], {
    cwd: folder,
    env: { LC_ALL: "C" },
    stdio: ["ignore", "ignore", "pipe"],
    ...serverUser(),
  });
  const stop = () => server.kill("SIGINT");
  process.once("exit", stop);
  return new Promise((resolve, reject) => {
    let log = "";
    server.stderr.setEncoding("utf8").on("data", (text) => {
      log = log.slice(-2000) + text;
      if (log.includes("ready to accept connections")) resolve(server);
    });
    server.on("error", reject).on("close", () => {
      process.off("exit", stop);
      reject(new Error(log.trim()));
    });
  });
}

async function end(server: ChildProcess, signal: NodeJS.Signals): Promise<void> {
  if (server.kill(signal)) await once(server, "exit");
}
