import { GOAL, type Goal, GUIDANCE, isMet } from "../coding/goal/features.ts";
import type { Session } from "../index.ts";
import type { Work } from "./drive.ts";
import { problemOf } from "./exit.ts";
import { excerpt, inform } from "./output.ts";

/** The work of `run`, if it is on a goal: a new one when that is `asked` for, or else one that is unfinished. */
export async function goalWork(session: Session, words: string, asked = false): Promise<Work | undefined> {
  const earlier = await session.recall<Goal>(GOAL).catch((error) => {
    if (problemOf(error).code !== "no-session") throw error;
  });
  if (!earlier || isMet(earlier)) return asked ? pursue(words) : undefined;

  const { goal } = earlier;
  const { state } = await session.status();
  inform(`Carrying on with this session's goal: ${excerpt(goal)}`);
  // A running session is about to refuse this process, and then nothing may have been recorded.
  if (words !== goal && state !== "running") await session.remember(GUIDANCE, words);
  return state === "idle" ? pursue(goal) : (_, watching) => session.resume(watching);
}

const pursue =
  (goal: string): Work =>
  (session, watching) =>
    session.call(GOAL, { goal }, watching);
