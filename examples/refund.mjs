// A refund that waits for a person, for as long as that takes, with no process running.
//
//   perdure run '{"order":"A-17","dollars":240}' --session refund --agent examples/refund.mjs
//   perdure approve refund

import { appendFile, readFile } from "node:fs/promises";
import { tool, workflow } from "perdure";

/** A file stands for the payment service. */
const LEDGER = "refunds.log";

const input = {
  type: "object",
  properties: { order: { type: "string" }, dollars: { type: "number", exclusiveMinimum: 0 } },
  required: ["order", "dollars"],
};

const pay = tool({
  name: "pay",
  description: "Pay a refund.",
  input,
  approval: ({ dollars }) => dollars > 100,
  preview: ({ order, dollars }) => `Refund $${dollars} on order ${order}.`,
  run: ({ order, dollars }, ctx) => appendFile(LEDGER, `${ctx.idempotencyKey} ${order} ${dollars}\n`),
  // After a crash in the middle of `run`, the ledger says whether the money went.
  async recovery(_, ctx) {
    const ledger = await readFile(LEDGER, { encoding: "utf8", flag: "a+" });
    return { outcome: ledger.includes(`${ctx.idempotencyKey} `) ? "done" : "not-done" };
  },
});

export default workflow({
  name: "refund",
  input,
  async run(request, ctx) {
    try {
      await ctx.call(pay, request);
      return `Refunded $${request.dollars}.`;
    } catch (error) {
      if (error.code === "denied") return "The refund was declined.";
      throw error;
    }
  },
});
