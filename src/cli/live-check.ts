import { PerdureError } from "../core/errors.ts";
import { open } from "../index.ts";
import type { Model } from "../models/model.ts";
import { agent } from "../tools/agent.ts";
import { tool } from "../tools/tool.ts";
import { describeUsage } from "./format.ts";

/** Checks a model with the shortest real turn: a tool call, its result, and an answer that uses the result. */
export async function checkLive(model: Model): Promise<string> {
  const code = String(Math.random()).slice(2, 8);
  const tools = [tool({ name: "get_code", description: "Gives the code.", readOnly: true, run: () => code })];
  const runtime = await open({ store: ":memory:" });
  try {
    // An outage is a finding, and not something to wait out in silence.
    const doctor = agent({ name: "doctor", model: { ...model, retries: 0 }, tools, limits: { steps: 2 } });
    const session = runtime.session(doctor, "doctor");
    const { status, text, usage, error } = await session.run("Call get_code once, then reply with the code alone.");
    if (status === "failed" && error) throw new PerdureError(error.code, error.message);
    if (text.includes(code)) return `called a tool and read its result: ${describeUsage(usage)}`;
    const remedy = "Choose a model that can call tools, and check that its server has them turned on.";
    throw new PerdureError("model-unfit", `${model.id} replies, but did not use the tool that it was given. ${remedy}`);
  } finally {
    await runtime.close();
  }
}
