import type { Chat } from "./chat.ts";
import { field, menu } from "./view/dialog.ts";

/** Asks what to do with the plan that a turn in plan mode ended with. */
export async function askAboutPlan({ connection, screen, opened }: Chat, signal: AbortSignal): Promise<void> {
  const asksOfEdits = ["changes", "always"].includes(opened?.ask ?? "") && !connection.acceptsEdits;
  const answer = await screen.ask(
    menu({ title: "Go ahead with this plan?", signal, escape: "keep planning" }, [
      { label: "Go ahead", hint: "ends plan mode", value: "go" },
      ...(asksOfEdits ? [{ label: "Go ahead, and accept all edits", value: "accept" }] : []),
      { label: "Revise it", hint: "say what to change", value: "revise" },
    ]),
  );
  if (answer === "revise") {
    const change = await screen.ask(field({ title: "What should change?", signal, escape: "keep planning" }));
    if (change) await connection.send(change);
  } else if (answer) {
    if (answer === "accept") await connection.acceptEdits(true);
    await connection.plan(false);
    await connection.send("Go ahead with the plan.");
  }
}
