import { GOAL, type Goal, GUIDANCE, isMet } from "../coding/goal/features.ts";
import type { Session } from "../index.ts";
import type { Work } from "./drive.ts";
import { problemOf } from "./exit.ts";
import { excerpt, inform } from "./output.ts";

/** The work for `run` if it is on a goal: the session's unfinished goal, or else a new one if `asked`. */
export async function goalWork(session: Session, prompt: string, asked = false): Promise<Work | undefined> {
  const earlier = await session.recall<Goal>(GOAL).catch((error) => {
    if (problemOf(error).code !== "no-session") throw error;
  });
  if (!earlier || isMet(earlier)) return asked ? startGoal(prompt) : undefined;

  const { goal } = earlier;
  const { state } = await session.status();
  inform(`Resuming this session's goal: ${excerpt(goal)}`);
  // A running session is about to refuse this process, and then nothing may have been recorded.
  if (prompt !== goal && state !== "running") await session.remember(GUIDANCE, prompt);
  return state === "idle" ? startGoal(goal) : (_, watching) => session.resume(watching);
}

const startGoal =
  (goal: string): Work =>
  (session, watching) =>
    session.call(GOAL, { goal }, watching);
