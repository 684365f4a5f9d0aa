// Sends a person's answer, and finds out what became of the wait.

import { useEffect, useRef, useState } from "preact/hooks";
import { pause } from "../../src/client/transport.ts";
import type { Answer, Waiting } from "../../src/core/events.ts";
import type { WaitOutcome } from "../../src/host/waits.ts";
import { describeAnswer } from "../../src/transcript/asking.ts";
import { type Address, getAbout, isRefusal, post } from "../api.ts";
import { visible } from "../format.ts";

type AnswerBody = { decision?: "approve" | "deny"; outcome?: Answer } & Record<string, unknown>;

export interface FormProps {
  wait: Waiting;
  /** Absent if the token may not answer. */
  answer?(route: "approvals" | "resolutions" | "answers", body: AnswerBody): void;
}

/** The last answer given in this tab. One that is `unconfirmed` may or may not have arrived. */
interface AnswerAttempt {
  answer: Answer;
  state: "sending" | "slow" | "applied" | "refused" | "unconfirmed";
  error?: { message: string };
}

const SLOW_MS = 2000;
const GIVE_UP_MS = 30_000;
const RETRY_MS = 2000;
const ANSWER_SHOWN = 80;

const SENDING: Partial<Record<AnswerAttempt["state"], string>> = {
  sending: "Sending…",
  slow: "Still sending. The server has not confirmed your answer yet.",
};
const UNCONFIRMED = "The server did not confirm your answer. It is safe to answer again: only the first one counts.";
const NOUNS: Partial<Record<Answer, string>> = { approve: "approval", deny: "denial" };

export function useAnswering(address: Address, wait: Waiting, closed: boolean, onAnswered: () => void) {
  const [attempt, setAttempt] = useState<AnswerAttempt>();
  const [known, setKnown] = useState<WaitOutcome>();
  // State would tell a second click of the first too late.
  const isSending = useRef(false);

  async function lookUp(signal: AbortSignal): Promise<WaitOutcome | undefined> {
    const found = await getAbout<WaitOutcome>(address, ["waits", wait.id], { signal }).catch((error) =>
      error.status === 404 ? ({ state: "withdrawn" } as const) : undefined,
    );
    if (found && found.state !== "open") setKnown(found);
    return found;
  }

  // A wait can also leave a list because newer ones fill its page, so the server is asked until it has an outcome.
  useEffect(() => {
    if (!closed || known) return;
    const left = new AbortController();
    (async () => {
      while (!left.signal.aborted) await lookUp(left.signal).then(() => pause(RETRY_MS, left.signal));
    })();
    return () => left.abort();
  }, [closed, known]);

  const answer: FormProps["answer"] = async (route, body) => {
    if (isSending.current) return;
    isSending.current = true;
    const answer = body.decision ?? body.outcome ?? "done";
    const signal = AbortSignal.timeout(GIVE_UP_MS);
    setAttempt({ answer, state: "sending" });
    const timer = setTimeout(() => setAttempt({ answer, state: "slow" }), SLOW_MS);
    const ended = await post(["sessions", address.session, route, wait.id], { body, signal }, address.tenant).then(
      () => ({ state: "applied" }) as const,
      (error) =>
        isRefusal(error)
          ? ({ state: "refused", error } as const)
          : ({ state: "unconfirmed", error: { message: UNCONFIRMED } } as const),
    );
    await lookUp(signal);
    clearTimeout(timer);
    setAttempt({ answer, ...ended });
    isSending.current = ended.state === "applied";
    onAnswered();
  };

  const sending = attempt && SENDING[attempt.state];
  if (sending) return { answer, sending };
  const own: WaitOutcome | undefined =
    attempt?.state === "applied" ? { state: "answered", answer: attempt.answer } : undefined;
  const outcome = known ?? own;
  if (!outcome) return { answer, error: attempt?.error };
  const isSame = outcome.state === "answered" && !outcome.expired && outcome.answer === attempt?.answer;
  if (!attempt || (isSame && attempt.state !== "refused")) return { answer, outcome: describe(wait, outcome) };
  const standing = describe(wait, outcome).replace(/^./, (first) => first.toLowerCase());
  const yours = (wait.kind === "approval" && NOUNS[attempt.answer]) || "answer";
  return { answer, outcome: `Already ${standing}; your ${yours} was not applied`, wasTooLate: true };
}

function describe(wait: Waiting, outcome: WaitOutcome): string {
  if (outcome.state !== "answered") return "Withdrawn";
  const { text = "", expired } = outcome;
  const detail = text.length > ANSWER_SHOWN ? `${text.slice(0, ANSWER_SHOWN)}…` : text;
  const isWorthShowing = detail && !expired && wait.kind !== "unknown-outcome";
  return `${describeAnswer({ ...wait, ...outcome })}${isWorthShowing ? `: ${visible(detail)}` : ""}`;
}
