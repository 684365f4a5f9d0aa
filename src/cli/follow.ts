import { randomUUID } from "node:crypto";
import type { Result } from "../core/result.ts";
import type { DriveOptions } from "../transcript/session-api.ts";
import type { Client } from "./client.ts";
import type { DrivenSession, RunLocation } from "./drive.ts";

/** Adapts a session that a host runs to the interface that `drive` needs. Its progress is shown from `after` on. */
export function followSession({ host, daemon, close }: Client, name: string, after: number) {
  const remote = host.session(name);
  let seen = after;
  /** The id of the last call. A quiet call's result is not the session's result, so it is fetched by id. */
  let lastCall: string | undefined;

  async function watch<Output>({ signal, onEvent }: DriveOptions, work: () => Promise<Result<Output>>) {
    const done = new AbortController();
    const show = async (follow: boolean) => {
      for await (const event of remote.events({
        after: seen,
        follow,
        deltas: follow,
        signal: follow ? done.signal : undefined,
      })) {
        if (event.type !== "delta") seen = event.seq;
        onEvent?.(event);
      }
    };
    // Any error here also fails `work`, which reports it.
    const interrupt = () => void remote.interrupt().catch(() => {});
    const showing = show(true).catch(() => {});
    signal?.addEventListener("abort", interrupt, done);
    const result = await work().finally(() => done.abort());
    await showing.then(() => show(false));
    return result;
  }

  const session: DrivenSession & { result(options: DriveOptions): Promise<Result> } = {
    name: remote.name,
    status: () => remote.status(),
    events: remote.events.bind(remote),
    interrupt: () => remote.interrupt(),
    approve: (id) => remote.approve(id),
    result: (options) => watch(options, () => remote.result()),
    resume: (options = {}) => watch(options, () => (lastCall ? remote.result({ id: lastCall }) : remote.resume())),
    retry: (options = {}) => watch(options, () => remote.retry().then(() => remote.result())),
    compact: (options = {}) => watch(options, () => remote.compact().then(() => remote.result())),
    call(tool, input, options = {}) {
      lastCall = randomUUID();
      return watch(options, () => remote.call(tool, input, { id: lastCall, quiet: options.quiet }));
    },
  };
  const location: RunLocation = {
    attach: (child) => host.session(child),
    close,
    outlivesCommand: daemon !== undefined,
    shownFrom: after,
  };
  return { session, location };
}
