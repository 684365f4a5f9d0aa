import type { Resource } from "../tools/context.ts";

/** What sessions hold in memory, such as sandboxes, by the id of the session at the root of each tree. */
export class Resources {
  readonly #held = new Map<string, Map<string, Resource>>();

  get<T extends Resource>(root: string, name: string, create: () => T): T {
    const held = this.#held.get(root) ?? new Map<string, Resource>();
    this.#held.set(root, held);
    if (!held.has(name)) held.set(name, create());
    return held.get(name) as T;
  }

  hasJobs(root: string): boolean {
    return [...(this.#held.get(root)?.values() ?? [])].some((resource) => resource.hasJobs?.());
  }

  /** Closes a session's resources, except those that ask to be kept. With `all`, closes those too. */
  async release(root: string, all = false): Promise<void> {
    const held = this.#held.get(root);
    if (!held) return;
    await Promise.allSettled(
      [...held].map(async ([name, resource]) => {
        if (!all && (await resource.keep?.())) return;
        held.delete(name);
        await resource.close();
      }),
    );
    if (!held.size) this.#held.delete(root);
  }

  async close(): Promise<void> {
    await Promise.all([...this.#held.keys()].map((root) => this.release(root, true)));
  }
}
