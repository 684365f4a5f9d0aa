import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { constants, existsSync, openSync, readSync } from "node:fs";
import { Socket } from "node:net";
import { join } from "node:path";
import { orUndefined } from "../../settings/paths.ts";

export interface OutputPipe {
  /** The end for the command. Close it once the command has it. */
  writer: number;
  /** Delivers at once all that has been written so far. */
  flush(): void;
}

const CHUNK_BYTES = 65_536;
/** The most that Linux lets a pipe hold. A child that was left behind could keep it full for ever. */
const CAPACITY_BYTES = 1024 * 1024;

/**
 * Real pipes, since `echo oops > /dev/stderr` would truncate a plain file, and fails on the sockets that Node calls pipes.
 * Making one takes a process, so each is used again once its last writer has gone.
 */
export class OutputPipes {
  readonly #folder: string;
  readonly #free: string[] = [];
  readonly #buffer = Buffer.allocUnsafe(CHUNK_BYTES);

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** The bytes given to `onData` are valid only until it returns. */
  open(onData: (data: Buffer) => void, onEnd: () => void): OutputPipe {
    const path = this.#take();
    const buffer = this.#buffer;
    const reader = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
    const writer = openSync(path, constants.O_WRONLY);
    const callback = (length: number) => {
      onData(buffer.subarray(0, length));
      return true;
    };
    const socket = new Socket({ fd: reader, writable: false, onread: { buffer, callback } });
    socket.on("error", () => socket.destroy());
    socket.on("close", () => {
      this.#free.push(path);
      onEnd();
    });
    socket.resume();

    const flush = () => {
      for (let total = 0; total <= CAPACITY_BYTES && !socket.destroyed; ) {
        // The read fails once the pipe is empty, since it does not block.
        const length = orUndefined(() => readSync(reader, buffer));
        if (length === undefined) return;
        if (length === 0) socket.destroy();
        else onData(buffer.subarray(0, length));
        total += length;
      }
    };
    return { writer, flush };
  }

  #take(): string {
    const free = this.#free.pop();
    if (free && existsSync(free)) return free;
    const path = join(this.#folder, `pipe-${randomUUID()}`);
    execFileSync("mkfifo", ["-m", "600", path], { env: { PATH: `/usr/bin:/bin:${process.env.PATH}` } });
    return path;
  }
}
