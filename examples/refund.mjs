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
  async run({ order, dollars }, ctx) {
    await appendFile(LEDGER, `${ctx.idempotencyKey} ${order} ${dollars}\n`);
    return dollars;
  },
  // After a crash in the middle of `run`, the ledger says whether the money went.
  async recovery({ dollars }, ctx) {
    const ledger = await readFile(LEDGER, { encoding: "utf8", flag: "a+" });
    return ledger.includes(`${ctx.idempotencyKey} `) ? { outcome: "done", output: dollars } : { outcome: "not-done" };
  },
});

export default workflow({
  name: "refund",
  input,
  async run(request, ctx) {
    try {
      // The approver may have changed the amount.
      const paid = await ctx.call(pay, request);
      return `Refunded $${paid}.`;
    } catch (error) {
      if (error.code === "denied") return "The refund was declined.";
      throw error;
    }
  },
});
