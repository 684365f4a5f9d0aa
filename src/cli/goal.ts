import { GOAL, type Goal, GUIDANCE, isMet } from "../coding/goal/features.ts";
import { codeOf } from "../core/errors.ts";
import type { Session } from "../index.ts";
import type { Work } from "./drive.ts";
import { excerpt, inform } from "./output.ts";

/** The work for `run` if it is on a goal: the session's unfinished goal, or else a new one if `asked`. */
export async function goalWork(session: Session, prompt: string, asked = false): Promise<Work | undefined> {
  const earlier = await session.recall<Goal>(GOAL).catch((error) => {
    if (codeOf(error) !== "no-session") throw error;
  });
  if (!earlier || isMet(earlier)) return asked ? startGoal(prompt) : undefined;

  const { goal } = earlier;
  const { state } = await session.status();
  inform(`Resuming this session's goal: ${excerpt(goal)}`);
  // A running session will refuse this process, and a refusal must record nothing.
  if (prompt !== goal && state !== "running") await session.remember(GUIDANCE, prompt);
  return state === "idle" ? startGoal(goal) : (_, options) => session.resume(options);
}

const startGoal =
  (goal: string): Work =>
  (session, options) =>
    session.call(GOAL, { goal }, options);
