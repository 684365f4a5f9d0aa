// The server that the tests talk to: node server.mjs <store> <port>. It prints its URL.

import { agent, tool } from "../../../dist/index.js";
import { createServer } from "../../../dist/server/index.js";
import { scriptedModel } from "../../../dist/testing/index.js";

const refund = tool({
  name: "refund",
  description: "Pay money back.",
  input: { type: "object", properties: { amount: { type: "number" } }, required: ["amount"] },
  approval: true,
  run: ({ amount }) => `Paid ${amount}.`,
});

const model = scriptedModel(({ messages, results }) => {
  if (results.length) return { text: results.join() };
  const asks = JSON.stringify(messages.at(-1)).includes("Refund");
  return asks ? { calls: [{ name: "refund", input: { amount: 500 } }] } : { text: "Hello." };
});

const [store, port] = process.argv.slice(2);
const server = await createServer({
  store,
  agents: [agent({ name: "support", model, tools: [refund] })],
  token: "test-token",
});
console.log(await server.listen({ port: Number(port) }));
