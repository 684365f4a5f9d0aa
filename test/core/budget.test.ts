import { expect, test } from "vitest";
import { addAmounts, allocate, amountOf, estimatedUsage } from "../../src/core/budget.ts";
import { DEFAULT_LIMITS, overBudgetProblem, tighten } from "../../src/core/limits.ts";
import { usage } from "./story.ts";

const UNPRICED = { model: "m", inputTokens: 1000, maxOutput: 20_000, minOutput: 100 };
const PRICED = { ...UNPRICED, price: { input: 10, perOutputToken: 0.5 } };
const FREE_OUTPUT = { ...UNPRICED, price: { input: 10, perOutputToken: 0 } };
const amount = ({ tokens = Infinity, cost = Infinity } = {}) => ({ tokens, cost });
const granted = (outputTokens, cost) => ({ outputTokens, amount: { tokens: 1000 + outputTokens, cost } });

test.for([
  ["with no limit gets all that it asks", PRICED, {}, {}, granted(20_000, 10_010)],
  ["gets the tokens that are left", PRICED, { tokens: 1100 }, { tokens: 1100 }, granted(100, 60)],
  ["gets the output that the money buys", PRICED, { cost: 110.2 }, { cost: 110.2 }, granted(200, 110)],
  ["is refused for want of tokens", PRICED, { tokens: 1099 }, {}, { exhausted: "tokens" }],
  ["is refused for want of money", PRICED, { cost: 59 }, {}, { exhausted: "cost" }],
  ["is refused if its input alone costs too much", FREE_OUTPUT, { cost: 9 }, {}, { exhausted: "cost" }],
  ["is sent if its input is all that costs", FREE_OUTPUT, { cost: 10 }, { cost: 10 }, granted(20_000, 10)],
  ["waits for reservations that would cut it short", PRICED, {}, { tokens: 9191 }, "wait"],
  ["does not wait if enough is free", PRICED, {}, { tokens: 9192 }, granted(8192, 4106)],
  ["with no price reserves all the money", UNPRICED, { cost: 3 }, { cost: 3 }, granted(20_000, 3)],
  ["with no price waits for one that reserved it", UNPRICED, { cost: 3 }, { cost: 0 }, "wait"],
  ["with no price and no cost limit reserves none", UNPRICED, {}, {}, granted(20_000, 0)],
])("a request %s", ([, estimate, left, free, allocation]) => {
  expect(allocate(estimate, amount(left), amount(free))).toEqual(allocation);
});

test("a request with no reply counts as its input and the output that it was allowed", () => {
  expect([PRICED, UNPRICED].map((estimate) => estimatedUsage(estimate, 4))).toEqual([
    usage(1000, 4, 12),
    usage(1000, 4, 0),
  ]);
});

test("amounts add and subtract", () => {
  const [five, two] = [amountOf(usage(3, 2, 5)), { tokens: 2, cost: 2 }];
  expect([addAmounts(five, two), addAmounts(five, two, -1)]).toEqual([
    { tokens: 7, cost: 7 },
    { tokens: 3, cost: 3 },
  ]);
});

test("a child gets the stricter of each limit", () => {
  expect(tighten({ steps: 5, cost: 9, time: 1 }, { steps: 7, cost: 2, tokens: 3 })).toEqual({
    steps: 5,
    cost: 2,
    time: 1,
    tokens: 3,
  });
  expect(tighten(DEFAULT_LIMITS)).toEqual({ steps: 200, failures: 10, repeats: 10, depth: 4, children: 64 });
});

test("a request that was not sent names its limit", () => {
  expect([overBudgetProblem("cost", 0.1 + 0.2), overBudgetProblem("tokens", 10.5)]).toEqual([
    { code: "limit-cost", message: expect.stringContaining("$0.3,") },
    { code: "limit-tokens", message: expect.stringContaining("10 tokens") },
  ]);
});
