import { codeOf, messageOf, type Problem, toProblem } from "../core/errors.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { SessionRow } from "../store/store.ts";
import { adoptionsIn } from "./adoptions.ts";

/** Runs the sessions that it is handed, and leaves the store's others alone. */
export interface Runner {
  /** From now on the session runs whenever it is due. `failed` is called if it cannot start. */
  take(row: SessionRow, failed?: (error: unknown) => void): Promise<void>;
  /** Whether the session will run when it is due, or else what keeps it from running. */
  runStatus(row: SessionRow): Promise<{ willRun: boolean; problem?: Problem }>;
}

/** Runs nothing, and knows only what keeps the daemon from running a session. */
export const noRunner = (runtime: Runtime): Runner => ({
  take: async () => {},
  runStatus: async ({ id }) => ({ willRun: false, problem: (await adoptionsIn(runtime).get(id))?.problem }),
});

/** Runs them in this process, with its environment. Its scheduler starts with the first. */
export function runnerOn(runtime: Runtime): Runner {
  const taken = new Map<string, { failed?(error: unknown): void; problem?: Problem }>();
  return {
    async take(row, failed) {
      taken.set(row.id, { failed: failed ?? taken.get(row.id)?.failed });
      await runtime.start({
        select: ({ id }) => taken.has(id),
        async run(row, drive) {
          const entry = taken.get(row.id) ?? {};
          entry.problem = undefined;
          return drive().catch((error) => {
            if (/^(session-busy|(store-)?closed)$/.test(codeOf(error))) throw error;
            entry.problem = toProblem(error);
            entry.failed?.(error);
            if (!entry.failed) runtime.store.publish(row, { type: "delta", kind: "notice", text: messageOf(error) });
            throw error;
          });
        },
        onError() {},
      });
      runtime.scheduler?.wake(row);
    },
    runStatus: async ({ id }) => ({ willRun: taken.has(id), problem: taken.get(id)?.problem }),
  };
}
