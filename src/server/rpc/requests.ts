// What the server asks of a client, and what the client's answers do.

import { z } from "zod";
import { PerdureError } from "../../core/errors.ts";
import { answerOf, choicesOf, describeWait, OUTCOMES } from "../../transcript/asking.ts";
import { changedPath, describeCall } from "../../transcript/items.ts";
import type { SessionApi } from "../../transcript/session-api.ts";
import type { OpenWait } from "../turns/watch.ts";
import { commandLine, type ItemContext } from "./shapes.ts";

const DECISION = z.object({ decision: z.enum(["accept", "acceptForSession", "decline", "cancel"]) });
const ANSWERS = z.object({ answers: z.record(z.string(), z.object({ answers: z.string().array() })) });

/** The method and the parameters, without the thread's id, that ask a client about a wait. */
export function requestOf({ wait, turn, item }: OpenWait, view: ItemContext): [string, object] {
  const { id, tool = "", input, reason, preview } = wait;
  const place = { turnId: turn, itemId: item };
  if (wait.kind !== "approval") {
    const options =
      wait.kind === "question"
        ? choicesOf(wait)?.map((label) => ({ label, description: "" }))
        : OUTCOMES.map(({ label, description }) => ({ label, description }));
    const header = wait.kind === "question" ? "Question" : "Outcome";
    const questions = [{ id, header, question: describeWait(wait), options: options ?? null }];
    return ["item/tool/requestUserInput", { ...place, questions, isBlocking: true }];
  }
  const asked = { ...place, startedAtMs: Date.now() };
  // That request shows its item's diff, and a subagent's change has no item here.
  if (changedPath({ tool, input }) && !id.includes("."))
    return ["item/fileChange/requestApproval", { ...asked, reason }];
  const why = [reason, preview].filter(Boolean).join("\n") || undefined;
  const command = commandLine(describeCall(tool, input), view);
  return ["item/commandExecution/requestApproval", { ...asked, approvalId: id, command, cwd: view.cwd, reason: why }];
}

/** Records a client's answer. One that cannot be read settles nothing. */
export function record(session: SessionApi, { wait }: OpenWait, result: unknown): Promise<unknown> {
  const unreadable = (remedy: string) =>
    new PerdureError("invalid-params", `The answer to ${wait.id} cannot be read, so it is still open. ${remedy}`);
  if (wait.kind === "approval") {
    const decision = DECISION.safeParse(result).data?.decision;
    if (!decision) throw unreadable(`Give one of these decisions: ${DECISION.shape.decision.options.join(", ")}.`);
    if (decision === "cancel") return session.interrupt();
    if (decision === "decline") return session.deny(wait.id);
    return session.approve(wait.id, { scope: decision === "acceptForSession" ? "session" : "once" });
  }
  const parsed = ANSWERS.safeParse(result).data;
  if (!parsed) throw unreadable(`Give { "answers": { "${wait.id}": { "answers": ["..."] } } }.`);
  const text = parsed.answers[wait.id]?.answers.join("\n");
  if (wait.kind === "question") {
    return text ? session.answer(wait.id, answerOf(wait, text)) : session.deny(wait.id);
  }
  const chosen = OUTCOMES.find(({ label }) => label === text);
  if (!chosen) throw unreadable(`Give one of: ${OUTCOMES.map(({ label }) => label).join(", ")}.`);
  return session.resolve(wait.id, { outcome: chosen.outcome });
}
