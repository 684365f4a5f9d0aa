// Stands in for a model, so that the app runs with no key. It goes by keywords, and types slowly.

import { setTimeout as delay } from "node:timers/promises";
import { scriptedModel } from "perdure/testing";

const POLICY =
  "You can return anything within thirty days, in its own box or another. We pay for the postage, and refund you " +
  "as soon as one of our staff has approved it. Ask me for a refund or an invoice, or attach a PDF.";

const script = scriptedModel(({ messages, results: [result] }) => {
  // The runtime's own notes, such as that staff changed an amount, have the user's role too.
  const at = messages.findLastIndex(
    ({ role, parts }) => role === "user" && !parts[0].text?.startsWith("<runtime-note>"),
  );
  const said = JSON.stringify(messages[at]).toLowerCase();
  const steps = messages.slice(at).filter(({ role }) => role === "results").length;
  if (said.includes(".pdf")) return { text: "Thank you, I have your PDF. A real model would read it now." };
  const wants = ["refund", "invoice"].find((word) => said.includes(word));
  if (!wants) return { text: POLICY };
  if (steps === 0) return { text: "Let me find your order.", calls: [{ name: "orders" }] };
  if (steps === 1) {
    const [{ order, dollars }] = JSON.parse(result);
    return { calls: [{ name: wants, input: wants === "refund" ? { order, dollars } : { order } }] };
  }
  if (wants === "invoice") return { text: "Here is your invoice." };
  const refunded = /"refunded":([\d.]+)/.exec(result)?.[1];
  return { text: refunded ? `We have refunded $${refunded}.` : "I am sorry, we could not refund that." };
});

/** `pace` is the time for each word, in milliseconds. */
export const typist = (pace) => ({
  ...script,
  async reply(prompt, context) {
    const reply = await script.reply(prompt, { ...context, onDelta() {} });
    for (const text of reply.parts[0]?.text.match(/\S+\s*/g) ?? []) {
      await delay(pace, undefined, { signal: context.signal });
      context.onDelta({ type: "delta", kind: "text", text });
    }
    return reply;
  },
});
