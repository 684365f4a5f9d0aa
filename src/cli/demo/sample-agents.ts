// Sample agents for `perdure demo --console`. Their tools do nothing, and their times and prices are invented.

import { setTimeout as sleep } from "node:timers/promises";
import { agent, content, ModelError, OutcomeUnknown, subagent, type Tool, tool, workflow } from "../../index.ts";
import { type ScriptedReply, scriptedModel } from "../../testing/scripted-model.ts";
import { systemClock } from "../../tools/clock.ts";

/** While `past` is set, it is the sessions' clock, and work takes no real time. */
export const time: { past?: number } = {};
export const clock = { ...systemClock, now: () => time.past ?? Date.now() };

async function spend(milliseconds: number): Promise<void> {
  if (time.past === undefined) await sleep(milliseconds);
  else time.past += milliseconds;
}

const call = (text: string, name: string, input: object): ScriptedReply => ({ text, calls: [{ name, input }] });

const fakeTool = (
  name: string,
  milliseconds: number,
  answer: (input: Record<string, unknown>) => unknown,
  more: Partial<Tool> = {},
) =>
  tool({
    name,
    description: `A stand-in for ${name}.`,
    input: { type: "object" },
    recovery: "retry",
    run: (input: unknown) => spend(milliseconds).then(() => answer(Object(input))),
    ...more,
  } as Parameters<typeof tool>[0]) as Tool;

/** A function receives whether the previous step's calls succeeded. */
type Line = ScriptedReply | Error | ((succeeded: boolean) => ScriptedReply);

/** Plays its steps in order. Its prompt grows by the step, and is cached but for the newest part. */
function fakeModel(id: string, script: Line[], missAt?: number) {
  return scriptedModel(
    async ({ step, messages }) => {
      await spend(1300 + ((step * 733) % 1900));
      const line = script[step] ?? { text: "This demo's model is a script, and it has no more lines." };
      const results = messages.findLast((message) => message.role === "results")?.results ?? [];
      const reply = typeof line === "function" ? line(!results.some(({ error }) => error)) : line;
      if (reply instanceof Error) throw reply;
      const inputTokens = 9200 + step * 2150;
      const cachedTokens = step === 0 || step === missAt ? 0 : inputTokens - 2150;
      const outputTokens = 140 + ((step * 97) % 260);
      const cost = (3 * (inputTokens - cachedTokens) + 0.3 * cachedTokens + 15 * outputTokens) / 1e6;
      return { ...reply, usage: { inputTokens, cachedTokens, outputTokens, cost } };
    },
    { id: `scripted/${id}` },
  );
}

const DIFF = `--- src/cart.ts
+++ src/cart.ts
@@ -12,3 +12,3 @@
 export function total(lines: Line[]) {
-  return sum(lines.map((line) => round(line.price * line.tax)));
+  return round(sum(lines.map((line) => line.price * line.tax)));
 }
`;

const reviewer = agent({
  name: "reviewer",
  description: "Reviews a change.",
  model: fakeModel("small", [{ text: "The change is right. No other caller rounds per line." }]),
});

const CODING = [
  call("I'll start with the failing test.", "bash", { command: "npm test -- cart" }),
  call("`total` rounds each line, so the errors add up. It should round **once**, at the end.", "edit", {
    path: "src/cart.ts",
  }),
  call("Now the whole suite.", "bash", { command: "npm test" }),
  call("All 214 pass. I'll have the change reviewed.", "reviewer", { prompt: "Review the change to src/cart.ts" }),
  call("The review is clean, so it can ship.", "deploy", { service: "checkout", environment: "production" }),
  (succeeded: boolean) => ({
    text: succeeded
      ? "Deployed. Totals now round once, and the cart test passes."
      : "I did not deploy. The fix is in `src/cart.ts`, and ready when you are.",
  }),
];

export const coder = (version: string) =>
  agent({
    name: "coder",
    version,
    instructions: "You work on the checkout service. Run the tests before and after a change, and keep changes small.",
    model: fakeModel("large", CODING, 3),
    tools: [
      fakeTool("bash", 4200, ({ command }) =>
        command === "npm test" ? "214 passed" : "FAIL cart: expected 59.97, got 59.98",
      ),
      fakeTool("edit", 30, () =>
        content({ type: "text", text: "Edited src/cart.ts." }, { type: "detail", kind: "diff", value: DIFF }),
      ),
      subagent(reviewer),
      fakeTool("deploy", 6000, ({ service }) => `${service} is live`, { approval: true }),
    ],
  });

const ORDER_APP = `<body style="font:14px sans-serif;margin:16px;color:CanvasText;background:Canvas"><b id="order"></b>
<p>Paid, packed and delivered. <button onclick="this.replaceWith('2 mugs, $48.00')">Show the items</button></p><script>
const send = (message) => parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
onmessage = ({ data }) => {
  if (data.id === 1) document.documentElement.style.colorScheme = data.result.hostContext.theme;
  if (data.id === 1) send({ method: "ui/notifications/initialized" });
  if (data.method === "ui/notifications/tool-input") order.textContent = "Order " + data.params.arguments.order;
};
send({ id: 1, method: "ui/initialize", params: {} });
send({ method: "ui/notifications/size-changed", params: { height: 84 } });
</script>`;

const REFUNDING = [
  call("Let me look at the order.", "find_order", { order: "A-1042" }),
  call("It arrived broken, which our policy covers.", "refund", { order: "A-1042", amount: "$48.00" }),
  (succeeded: boolean) => ({
    text: succeeded
      ? "I refunded **$48.00**. It should arrive within three days."
      : "The refund did not go through. A colleague will follow it up.",
  }),
];

/** While `flaky` is set, the payment service takes refunds and does not answer. */
export const payments = { flaky: false };

export const support = agent({
  name: "support",
  version: "2.1",
  instructions: "You answer a shop's customers. Refund what arrived broken.",
  model: fakeModel("small", REFUNDING),
  tools: [
    fakeTool("find_order", 400, (input) =>
      content(
        { type: "text", text: "Delivered: 2 mugs, $48.00" },
        { type: "detail", kind: "mcp-app", value: { html: ORDER_APP, input, result: { content: [] } } },
      ),
    ),
    fakeTool(
      "refund",
      900,
      () => {
        if (payments.flaky) throw new OutcomeUnknown("The payment service took the request, and never answered.");
        return "Refunded.";
      },
      { recovery: "ask" },
    ),
  ],
});

const ask = workflow({
  name: "ask",
  description: "Asks the user.",
  run: (_, ctx) => ctx.ask("Which region should the report lead with?", { form: ["Europe", "Americas", "Asia"] }),
});

const query = fakeTool("query", 2500, () => ({ rows: 1284 }));
const querying = (n: number) => call("", "query", { sql: `select * from sales where week = ${n + 1}` });

export const analyst = agent({
  name: "analyst",
  model: fakeModel("large", [querying(0), call("", "ask", {}), { text: "The report is ready." }]),
  tools: [query, ask],
});

export const auditor = agent({
  name: "auditor",
  model: fakeModel(
    "small",
    Array.from({ length: 52 }, (_, week) => querying(week)),
  ),
  tools: [query],
  limits: { cost: 0.25 },
});

export const translator = agent({
  name: "translator",
  model: fakeModel("small", [
    new ModelError("model-quota", "The model's server refused the request: the key has no credit."),
  ]),
});
