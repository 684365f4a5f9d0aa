import {
  closeSync,
  constants,
  copyFileSync,
  fchmodSync,
  fstatSync,
  fsyncSync,
  ftruncateSync,
  futimesSync,
  lstatSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  renameSync,
  type Stats,
  unlinkSync,
  writeFileSync,
} from "node:fs";

const { O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_NONBLOCK, O_RDONLY, O_WRONLY } = constants;

const pathOf = (descriptor: number) => `/proc/self/fd/${descriptor}`;

/**
 * A folder that a command may be changing while the host works in it. It is held open and no link in it is followed, so
 * swapping a part of its path for a link leads nowhere. Linux only.
 */
export class OpenFolder {
  readonly #descriptor: number;

  private constructor(path: string) {
    this.#descriptor = openSync(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  }

  static use<T>(path: string, work: (folder: OpenFolder) => T): T {
    const folder = new OpenFolder(path);
    try {
      return work(folder);
    } finally {
      closeSync(folder.#descriptor);
    }
  }

  /** Only for calls that do not follow a link at the end of a path. */
  at(name: string): string {
    return `${pathOf(this.#descriptor)}/${name}`;
  }

  names(): string[] {
    return readdirSync(pathOf(this.#descriptor));
  }

  inspect(name: string): Stats | undefined {
    return lstatSync(this.at(name), { throwIfNoEntry: false });
  }

  /** Makes the subfolder if it is missing. */
  make(name: string): void {
    if (!this.inspect(name)) mkdirSync(this.at(name));
  }

  enter<T>(name: string, work: (folder: OpenFolder) => T): T {
    return OpenFolder.use(this.at(name), work);
  }

  read(name: string): Buffer {
    return this.#withFile(name, O_RDONLY, (file) => readFileSync(file));
  }

  /** Keeps the inode, and so any mount on it. */
  overwrite(name: string, data: Buffer): void {
    this.#withFile(name, O_WRONLY | O_CREAT, (file) => {
      writeFileSync(file, data);
      ftruncateSync(file, data.length);
    });
  }

  /**
   * Replaces a file as git does, through its lock, with that of the same name in `source`, which `edit` may change. It
   * throws if git holds the lock, or if `check` does. Gives what the source and the new file were like.
   */
  replace(name: string, source: OpenFolder, check: () => void, edit?: (data: Buffer) => Buffer): [Stats, Stats] {
    const lock = `${name}.lock`;
    return source.#withFile(name, O_RDONLY, (file) =>
      this.#withFile(lock, O_WRONLY | O_CREAT | O_EXCL, (draft) => {
        try {
          check();
          const original = fstatSync(file);
          if (edit) writeFileSync(draft, edit(readFileSync(file)));
          else copyFileSync(pathOf(file), pathOf(draft), constants.COPYFILE_FICLONE);
          fchmodSync(draft, original.mode & 0o777);
          // Git compares the index's time with those of the files in it.
          futimesSync(draft, original.atimeMs / 1000, original.mtimeMs / 1000);
          // It may hold the only record of a branch.
          if (name === "packed-refs") fsyncSync(draft);
          const copy = fstatSync(draft);
          renameSync(this.at(lock), this.at(name));
          return [original, copy];
        } catch (error) {
          unlinkSync(this.at(lock));
          throw error;
        }
      }),
    );
  }

  #withFile<T>(name: string, flags: number, work: (file: number) => T): T {
    const file = openSync(this.at(name), flags | O_NOFOLLOW | O_NONBLOCK);
    try {
      if (!fstatSync(file).isFile()) throw new Error(`${name} is not a regular file`);
      return work(file);
    } finally {
      closeSync(file);
    }
  }
}
