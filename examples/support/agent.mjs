import { agent, content, tool } from "perdure";
import { z } from "zod";
import { CUSTOMERS, invoiceOf } from "./shop.mjs";

/** The customer comes from the sign-in, so no message can make the model reach another's order. */
function ownOrder({ context }, id) {
  const found = CUSTOMERS[context.customer].orders.find(({ order }) => order === id);
  if (!found) throw new Error(`This customer has no order ${id}.`);
  return found;
}

export function supportAgent(model, bank) {
  const orders = tool({
    name: "orders",
    description: "List the customer's orders.",
    readOnly: true,
    recovery: "retry",
    run: (_, { context }) => CUSTOMERS[context.customer].orders,
  });

  const invoice = tool({
    name: "invoice",
    description: "Give the customer an order's invoice, as a PDF.",
    input: z.object({ order: z.string() }),
    readOnly: true,
    recovery: "retry",
    run: ({ order }, ctx) =>
      content({
        type: "file",
        mediaType: "application/pdf",
        name: `${order}.pdf`,
        data: invoiceOf(ownOrder(ctx, order)),
      }),
  });

  const refund = tool({
    name: "refund",
    description: "Refund an order, in whole or in part. Staff approve it, and may change the amount.",
    input: z.object({ order: z.string(), dollars: z.number().positive() }),
    approval: true,
    async run({ order, dollars }, ctx) {
      const earlier = (await bank.refunds()).filter((refund) => refund.order === order);
      const left = earlier.reduce((rest, refund) => rest - refund.dollars, ownOrder(ctx, order).dollars);
      if (dollars > left) throw new Error(`Only $${left} of this order can still be refunded.`);
      await bank.pay({ key: ctx.idempotencyKey, order, dollars });
      return { refunded: dollars };
    },
    // After a crash in the middle of `run`, the bank says whether the money went.
    async recovery({ dollars }, ctx) {
      const isPaid = (await bank.refunds()).some(({ key }) => key === ctx.idempotencyKey);
      return isPaid ? { outcome: "done", output: { refunded: dollars } } : { outcome: "not-done" };
    },
  });

  return agent({
    name: "support",
    model,
    context: z.object({ customer: z.enum(Object.keys(CUSTOMERS)) }),
    instructions: ({ context }) =>
      `You are a shop's support desk, and are talking to ${CUSTOMERS[context.customer].name}. Be brief, and write plain text.`,
    tools: [orders, invoice, refund],
  });
}
