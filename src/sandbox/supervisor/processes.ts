import { randomInt } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { orUndefined } from "../../settings/paths.ts";

export interface Member {
  pid: number;
  memoryBytes: number;
  cpuSeconds: number;
}

/**
 * A command and all that it started. `setsid` escapes a process group, a double fork escapes the tree, and `env -i` drops
 * a variable. So a family also has a mark that Linux passes to every child and otherwise ignores: the limit on file locks.
 */
export interface Family {
  mark: number;
  /** The shell's pid, until that could be reused by another process. */
  leader?: number;
}

export const MARK_VARIABLE = "PERDURE_COMMAND";

export const newFamily = (): Family => ({ mark: randomInt(2 ** 30, 2 ** 31) });

const TICKS_PER_SECOND = 100;
const MAX_KILL_ROUNDS = 500;

/** The live processes of these families. Empty where there is no `/proc`. */
export function membersOf(families: readonly Family[]): Member[] {
  if (process.platform !== "linux") return [];
  const marks = new Set(families.map(({ mark }) => mark));
  const leaders = new Set(families.map(({ leader }) => leader));
  const members: Member[] = [];
  for (const pid of readdirSync("/proc").map(Number).filter(Number.isInteger)) {
    const stat = procFile(pid, "stat");
    // The program's name, in brackets, may hold anything. The other fields are numbered as in proc(5), minus three.
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    if (stat === "" || (fields[0] === "Z" && Number(fields[17]) <= 1)) continue;
    if (!leaders.has(Number(fields[3])) && !marks.has(markOf(pid))) continue;
    const ticks = fields.slice(11, 15).reduce((sum, field) => sum + Number(field), 0);
    members.push({ pid, memoryBytes: memoryOf(pid), cpuSeconds: ticks / TICKS_PER_SECOND });
  }
  return members;
}

/** Returns when all are dead. A process may fork as it is killed, so it looks until it finds none. */
export async function kill(families: readonly Family[]): Promise<void> {
  if (families.length === 0) return;
  for (const { leader } of families) if (leader) signal(-leader);
  for (let round = 0; round < MAX_KILL_ROUNDS; round++) {
    if (membersOf(families).filter(({ pid }) => signal(pid)).length === 0) return;
    await sleep(5);
  }
}

/** Whether any process is left in a process group. */
export const groupLives = (leader: number) => signal(-leader, 0);

/** Mapped files are left out where the kernel tells them apart, since processes share them. */
function memoryOf(pid: number): number {
  const status = procFile(pid, "status");
  const [, kilobytes = 0] = /^RssAnon:\s*(\d+)/m.exec(status) ?? /^VmRSS:\s*(\d+)/m.exec(status) ?? [];
  return Number(kilobytes) * 1024;
}

function markOf(pid: number): number {
  const limits = procFile(pid, "limits");
  if (limits) return Number(/^Max file locks\s+(\d+)/m.exec(limits)?.[1]);
  // gVisor shows no limits, so there a variable has to do.
  return Number(new RegExp(`${MARK_VARIABLE}=(\\d+)`).exec(procFile(pid, "environ"))?.[1]);
}

function procFile(pid: number, name: string): string {
  return orUndefined(() => readFileSync(`/proc/${pid}/${name}`, "latin1")) ?? "";
}

function signal(pid: number, name: "SIGKILL" | 0 = "SIGKILL"): boolean {
  return orUndefined(() => process.kill(pid, name)) ?? false;
}
