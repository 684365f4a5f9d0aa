import { renameSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { restore, savedVersions, turns } from "../../../src/coding/index.ts";
import { call } from "../project.ts";
import { sharedWorkspace } from "./shared-workspace.ts";

const PATHS = ["a", "b", ".env", "d/c", "e/c", "local/x"];
const path = fc.constantFrom(...PATHS);
const who = fc.constantFrom(0, 1);
const command = fc.oneof(
  fc.tuple(path, path).map(([from, to]) => `mv ${from} ${to}`),
  fc.constantFrom("mv d e", "mv e d", "mv local d", "rm -r d local"),
  path.map((one) => `echo agent > ${one}`),
  path.map((one) => `rm ${one}`),
);
const simple = fc.oneof(
  fc.record({ kind: fc.constant("user writes" as const), path }),
  fc.record({ kind: fc.constant("user renames" as const), path, to: path }),
  fc.record({ kind: fc.constant("edit" as const), path }),
  fc.record({ kind: fc.constant("undo" as const), force: fc.boolean() }),
);
type Simple = typeof simple extends fc.Arbitrary<infer T> ? T : never;
/** While one session's command runs, the user and the other session act. Then it ends or is killed, and may be undone. */
const round = fc.record({
  who,
  command,
  meanwhile: fc.array(simple, { minLength: 1, maxLength: 3 }),
  killed: fc.boolean(),
  after: fc.array(simple, { maxLength: 2 }),
  undo: fc.constantFrom("no", "plain", "force"),
});

// A longer search: UNDO_RUNS=200 UNDO_SEED=7 npm test -- test/coding/history/reach.test.ts
const [numRuns, seed] = [Number(process.env.UNDO_RUNS ?? 2), Number(process.env.UNDO_SEED ?? 15)];

test("no content that the user wrote is ever beyond reach", { timeout: 120_000 * numRuns }, async () => {
  const property = fc.asyncProperty(fc.array(round, { minLength: 3, maxLength: 3 }), async (rounds) => {
    const { world, home, agent, files } = sharedWorkspace();
    const sessions = [await agent("one"), await agent("two")] as const;
    const written: string[] = [];
    /** The user only adds lines, and renames over nothing, so whatever is lost was lost by somebody else. */
    function userWrites(path: string) {
      written.push(`user ${written.length}.`);
      world.write(path, `${world.exists(path) ? world.read(path) : "head\n1\n2\n3\n"}${written.at(-1)}\n`);
    }
    async function act(step: Simple, one: (typeof sessions)[number]) {
      if (step.kind === "user writes") userWrites(step.path);
      else if (step.kind === "edit")
        await one.run(call("edit", { path: step.path, old_string: "user", new_string: "agent", replace_all: true }));
      else if (step.kind === "undo") await undoIfAny(one, step.force);
      else if (world.exists(step.path) && !world.exists(step.to) && world.exists(`${step.to}/..`)) {
        renameSync(world.path(step.path), world.path(step.to));
      }
    }
    async function undoIfAny(one: (typeof sessions)[number], force: boolean) {
      if ((await turns(one.session)).length) await one.undo({ force });
    }

    world.write(".gitignore", ".env\nlocal/\n");
    for (const path of PATHS.filter((one) => one !== "e/c")) userWrites(path);
    for (const one of sessions) await one.run();
    for (const { who, command, meanwhile, killed, after, undo } of rounds) {
      const [one, other] = who ? [sessions[1], sessions[0]] : sessions;
      const running = await one.begin(command);
      for (const step of meanwhile) await act(step, other);
      await (killed ? running.kill() : running.finish());
      for (const step of after) await act(step, other);
      if (killed || undo !== "no") await undoIfAny(one, undo === "force");
    }

    let reached = Object.values(files()).join();
    for (const { session } of sessions) {
      for (const { path, version } of await savedVersions(session, { home })) {
        if (written.every((line) => reached.includes(line))) return;
        await restore(session, path, { home, version });
        reached += world.read(path);
      }
    }
    expect(written.filter((line) => !reached.includes(line))).toEqual([]);
  });
  await fc.assert(property, { seed, numRuns, endOnFailure: true });
});
