import { spawn } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { freePort, serverUser } from "../../src/cluster/local-postgres.ts";
import { openStore } from "../../src/store/index.ts";
import { until } from "./world.ts";

/** Debian installs it where only root's path looks. */
export const PGBOUNCER = existsSync("/usr/sbin/pgbouncer") ? "/usr/sbin/pgbouncer" : "pgbouncer";

/** Puts PgBouncer, in transaction mode, before a PostgreSQL server. `folder` must be within its user's reach. */
export async function startPooler(direct: string, folder: string) {
  const { port, username, password } = new URL(direct);
  const url = Object.assign(new URL(direct), { port: String(await freePort()) });
  const settings = `[databases]\npostgres = host=127.0.0.1 port=${port} user=${username} password=${password}
[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = ${url.port}\nunix_socket_dir =\nauth_type = any
pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n`;
  writeFileSync(join(folder, "pgbouncer.ini"), settings);
  const pooler = spawn(PGBOUNCER, ["pgbouncer.ini"], { cwd: folder, stdio: "ignore", ...serverUser() });
  await until(() =>
    openStore(url.href).then(
      (store) => store.close().then(() => true),
      () => false,
    ),
  );
  return { url, stop: () => void pooler.kill() };
}
