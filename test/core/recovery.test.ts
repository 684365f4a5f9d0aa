import { expect, test } from "vitest";
import { recover } from "../../src/core/recovery.ts";

const NOW = 1000;

/** What follows the loss of a call, in a few words. */
function next(call) {
  const effect = recover({ id: "c1", phase: "lost", losses: 1, loss: { cause: "crash" }, ...call }, NOW);
  if (effect.type === "alarm") return `wait until ${effect.at}`;
  if (effect.type !== "record") return effect.type;
  const { type, data } = effect.event;
  if (type === "call.started") return data.checking ? "check" : "replay";
  return type === "wait.opened" ? `ask about ${data.kind}` : `finish as ${data.status}`;
}

const ASK = "ask about unknown-outcome";
const UNKNOWN = "finish as unknown";
const CANCELLED = "finish as cancelled";
const WAIT = "wait until 1001";

const SITUATIONS = {
  lost: {},
  "lost twice": { losses: 2 },
  "lost three times": { losses: 3 },
  "perhaps still running": { loss: { cause: "crash", busyUntil: NOW + 1 } },
  "at its deadline": { loss: { cause: "crash", busyUntil: NOW } },
  cancelled: { cancelled: true },
  "a cancelled read": { cancelled: true, readOnly: true },
  "a read": { readOnly: true },
};

/** One column for each situation, in order. */
const TABLE = {
  retry: ["review", "review", ASK, "review", "review", UNKNOWN, CANCELLED, "review"],
  replay: ["replay", "replay", ASK, "replay", "replay", "replay", "replay", "replay"],
  check: ["check", "check", ASK, WAIT, "check", "check", CANCELLED, "check"],
  report: [UNKNOWN, UNKNOWN, ASK, WAIT, UNKNOWN, UNKNOWN, CANCELLED, UNKNOWN],
  ask: [ASK, ASK, ASK, WAIT, ASK, ASK, CANCELLED, ASK],
};

test.for(Object.entries(TABLE))("a lost call with the recovery %s follows its row", ([recovery, row]) => {
  const found = Object.entries(SITUATIONS).map(([name, call]) => [name, next({ recovery, ...call })]);
  expect(found).toEqual(Object.keys(SITUATIONS).map((name, column) => [name, row[column]]));
});

test("a call that names no recovery waits for a person", () => {
  expect(next({})).toBe(ASK);
});
