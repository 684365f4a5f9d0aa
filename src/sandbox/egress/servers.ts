import { mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const folderIn = (home: string) => join(home, "servers");

/**
 * Puts a port of this machine out of the reach of every sandbox with the same `PERDURE_HOME`, until the function that
 * it returns is called or this process dies. Call it before the server takes its first request.
 */
export function registerServer(home: string, port: number): () => void {
  const file = join(folderIn(home), `${port}-${process.pid}`);
  mkdirSync(folderIn(home), { recursive: true, mode: 0o700 });
  writeFileSync(file, "");
  return () => rmSync(file, { force: true });
}

/** The ports that living processes have registered. It throws if it cannot tell. */
export function serverPorts(home: string): number[] {
  try {
    return readdirSync(folderIn(home)).flatMap((name) => {
      const [, port, pid] = /^(\d+)-(\d+)$/.exec(name) ?? [];
      return port && isAlive(Number(pid)) ? [Number(port)] : [];
    });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return [];
    throw error;
  }
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}
