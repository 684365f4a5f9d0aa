import { json, type Part } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { seqOf } from "../core/events.ts";
import { INPUT_SCHEMA } from "../tools/approval.ts";
import { parse, type Schema } from "../tools/schema.ts";
import { Log } from "./log.ts";
import type { Services } from "./services.ts";

/** Validates an approver's edited input against the tool, which may be a subagent's, and returns it as parts. */
export async function editedInput(services: Services, log: Log, wait: string, input: unknown): Promise<Part[]> {
  const { store, agents } = services;
  const [id = "", ...inner] = wait.split(".");
  const call = Object.values(log.state.calls).find((call) => call.wait?.id === id);
  const child = inner.length ? await store.find(log.row.tenant, { name: call?.wait?.name ?? "" }) : undefined;
  if (child) return editedInput(services, await new Log(store, child).load(), inner.join("."), input);
  if (!call) throw new PerdureError("invalid-answer", `The approval ${id} is no longer open.`);
  if (call.kind === "step") {
    const cause = `${call.name} is a workflow's step, whose code would never see a changed input.`;
    throw new PerdureError("invalid-input", `${cause} Approve it as it is, or deny it.`);
  }

  const refuse = (issues: string) =>
    new PerdureError("invalid-input", `The input does not fit ${call.name}, so the approval is still open:\n${issues}`);
  const value = asJson(input);
  if (value === undefined) throw refuse("- It must be JSON.");
  // The tool's own schema may check more than its JSON Schema can say.
  const agent = call.parent ? undefined : await agents.of(log.row, log.state).catch(() => undefined);
  const logged = (await log.content(seqOf(id))).find((part) => part.type === "detail" && part.kind === INPUT_SCHEMA);
  const schema: Schema | undefined = agent?.tools.find(({ name }) => name === call.name)?.input ?? Object(logged).value;
  const { issues } = await parse(schema, asJson(value));
  if (issues !== undefined) throw refuse(issues);
  return [json(value)];
}

function asJson(value: unknown): unknown {
  try {
    return JSON.parse(JSON.stringify(value));
  } catch {
    return undefined;
  }
}
