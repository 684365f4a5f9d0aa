import { constants } from "node:os";
import type { Ending, SandboxLimits } from "../sandbox.ts";
import type { Member } from "./processes.ts";

/** Without a limit, a forgotten `yes` would fill the disk that holds the store. */
export const DEFAULT_OUTPUT_BYTES = 4 * 1024 ** 3;

const megabytes = (bytes: number) => `${Number((bytes / 1024 ** 2).toPrecision(4))} MB`;

const DESCRIPTIONS: Record<keyof SandboxLimits, (value: number) => string> = {
  memoryBytes: (value) => `${megabytes(value)} of memory`,
  processes: (value) => `${value} processes`,
  cpuSeconds: (value) => `${value} seconds of processor time`,
  diskBytes: (value) => `${megabytes(value)} for one file or one command's output`,
};

export function limitEnding(limit: keyof SandboxLimits, value: number): Ending {
  return { kind: "limit", limit, message: `The command was killed at the limit of ${DESCRIPTIONS[limit](value)}.` };
}

/** The limit that these processes have passed together, if any. */
export function exceeded(limits: SandboxLimits, members: readonly Member[]): Ending | undefined {
  const used = {
    memoryBytes: members.reduce((sum, member) => sum + member.memoryBytes, 0),
    cpuSeconds: members.reduce((sum, member) => sum + member.cpuSeconds, 0),
    processes: members.length,
  };
  for (const name of ["processes", "memoryBytes", "cpuSeconds"] as const) {
    const limit = limits[name];
    if (limit !== undefined && used[name] > limit) return limitEnding(name, limit);
  }
  return undefined;
}

/**
 * The kernel's limits, as shell commands. It refuses memory and processes in ways that cannot be told from other
 * failures, so those two are set higher, to catch only what outruns the supervisor's own count.
 */
export function kernelLimits({ memoryBytes, processes, cpuSeconds, diskBytes }: SandboxLimits): string[] {
  const commands = ["ulimit -c 0"];
  if (memoryBytes) commands.push(`ulimit -d ${Math.ceil((2 * memoryBytes + 1024 ** 3) / 1024)}`);
  // The kernel counts threads, and on macOS all of the user's.
  if (processes && process.platform === "linux") commands.push(`ulimit -u ${4096 + 16 * processes}`);
  if (cpuSeconds) commands.push(`ulimit -t ${Math.ceil(cpuSeconds) + 1}`, `ulimit -St ${Math.ceil(cpuSeconds)}`);
  if (diskBytes) commands.push(`ulimit -f ${Math.ceil(diskBytes / 1024)}`);
  return commands;
}

/** An exit, or the limit for which the kernel sent the signal behind it. */
export function exitEnding(code: number, { cpuSeconds, diskBytes }: SandboxLimits): Ending {
  if (cpuSeconds && code === 128 + constants.signals.SIGXCPU) return limitEnding("cpuSeconds", cpuSeconds);
  if (diskBytes && code === 128 + constants.signals.SIGXFSZ) return limitEnding("diskBytes", diskBytes);
  return { kind: "exited", code };
}
