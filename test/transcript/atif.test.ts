import { expect, onTestFinished } from "vitest";
import { agent, open, subagent, tool } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { test } from "../support/world.ts";

const usage = { inputTokens: 100, cachedTokens: 40, outputTokens: 10, cost: 0.25 };

test("a session is exported in ATIF, with its calls, subagents, summary and cost", async ({ world }) => {
  const store = world.path("../store.db");
  const critic = agent({
    name: "critic",
    description: "Finds flaws.",
    model: scriptedModel(() => ({ text: "Fine.", usage })),
  });
  const add = tool({ name: "add", description: "Adds.", input: { type: "object" }, recovery: "retry", run: () => "3" });
  const calls = [
    { name: "add", input: { a: 1 } },
    { name: "critic", input: { prompt: "Check." } },
    { name: "add", input: "{broken" },
  ];
  const model = scriptedModel(({ step, purpose }) => ({
    ...(purpose === "compaction" ? { text: "So far." } : step === 0 ? { calls } : { text: "Three." }),
    usage,
  }));
  const planner = agent({ name: "planner", instructions: "Plan.", model, tools: [add, subagent(critic)] });
  const runtime = await open({ store });
  onTestFinished(() => runtime.close());
  const session = runtime.session(planner, "plan");
  await session.run("Add them.");
  await session.compact();
  await session.fork("twin");
  await runtime.session(planner, "empty").create();
  const exported = (name: string) => world.perdure("export", name, "--format", "atif", "--store", store);

  const { json } = await exported("plan").exits(0);
  const [child] = json.subagent_trajectories;
  const [first, second, third] = json.steps[2].tool_calls.map(({ tool_call_id }) => tool_call_id);
  expect(json.agent).toMatchObject({ name: "perdure", model_name: "scripted/model" });
  expect(json.agent.tool_definitions.map((one) => one.function.name)).toEqual(["add", "critic"]);
  expect(json.steps).toMatchObject([
    { step_id: 1, source: "system", message: expect.stringContaining("Plan.") },
    { step_id: 2, source: "user", message: "Add them." },
    {
      source: "agent",
      metrics: { prompt_tokens: 100, cached_tokens: 40, completion_tokens: 10, cost_usd: 0.25 },
      tool_calls: [
        { function_name: "add", arguments: { a: 1 } },
        { function_name: "critic" },
        { arguments: { input: "{broken" } },
      ],
      observation: {
        results: [
          { source_call_id: first, content: "3" },
          {
            source_call_id: second,
            content: "Fine.",
            subagent_trajectory_ref: [{ trajectory_id: child.trajectory_id }],
          },
          { source_call_id: third, extra: { status: "error" } },
        ],
      },
    },
    { source: "agent", message: "Three." },
    { source: "agent", extra: { purpose: "compaction" } },
    { source: "system", observation: { results: [{ content: expect.stringContaining("So far.") }] } },
  ]);
  expect(child.steps.slice(-2)).toMatchObject([{ message: "Check." }, { message: "Fine." }]);
  expect(json.final_metrics).toMatchObject({ total_prompt_tokens: 400, total_cost_usd: 1, total_steps: 6 });

  const [twin, empty, absent] = await Promise.all([
    exported("twin").exits(0),
    exported("empty").exits(2),
    exported("absent").exits(2),
  ]);
  expect(twin.json.steps.map((step) => step.is_copied_context)).toEqual([...Array(6).fill(true), undefined]);
  expect([empty.stderr, absent.stderr]).toEqual([
    expect.stringContaining("no step yet"),
    expect.stringContaining("absent"),
  ]);
});
