// pi-durable on SQLite, which it does not sync, with compaction off.
import { BACKGROUND_CONTEXT as context } from "@earendil-works/chord/context";
import {
  createAssistantMessageEventStream,
  fauxAssistantMessage,
  fauxProvider,
  fauxToolCall,
} from "@earendil-works/pi-ai";
import { createModels } from "@earendil-works/pi-ai/models";
import { createRegistry, defineExtension, defineTool, Harness } from "@earendil-works/pi-durable";
import { openNodeSqliteStorage } from "@earendil-works/pi-durable/storage/sqlite/node";

export async function open({ store, result, sessions }) {
  let job;
  // Its own scripted provider serialises each prompt to count tokens, which would be charged to it here.
  const stream = (_model, { messages }) => {
    const last = messages.findLast(({ role }) => role === "toolResult" || role === "user");
    const step = last.role === "toolResult" ? Number(last.toolCallId.slice(5)) + 1 : job.from;
    const call = fauxToolCall("work", { step }, { id: `call_${step}` });
    const message =
      step < job.to ? fauxAssistantMessage(call, { stopReason: "toolUse" }) : fauxAssistantMessage("Done.");
    const events = createAssistantMessageEventStream();
    events.push({ type: "done", reason: message.stopReason, message });
    events.end(message);
    return events;
  };
  const faux = fauxProvider({ models: [{ id: "model", contextWindow: 1e9 }] });
  const models = createModels();
  models.setProvider({ ...faux.provider, stream, streamSimple: stream });
  const work = defineTool({
    name: "work",
    description: "Does one piece of work.",
    parameters: { type: "object", properties: { step: { type: "number" } }, required: ["step"] },
    async execute({ step }, api) {
      job.onStep();
      api.output(await result(step));
      return {};
    },
  });
  const registry = createRegistry();
  registry.install(defineExtension({ name: "work", tools: [work] }));
  const harness = await Harness.open(await openNodeSqliteStorage(store), { models, registry }, context);
  const agent = { model: { provider: faux.provider.id, modelId: "model" }, compaction: { enabled: false } };
  async function run(_session, given) {
    job = given;
    const conversation = await (sessions > 1
      ? harness.createConversation({ agent, ownership: { kind: "ownerless" } }, context)
      : harness.root(context, { agent }));
    // The same request id finds the same submission, so this also resumes.
    const submission = await conversation.submit(
      { type: "input", content: "Work.", requestId: `from ${job.from}` },
      context,
    );
    const settled = await submission.wait(context);
    if (settled.status !== "done") throw new Error(JSON.stringify(settled));
  }
  return { run, resume: run, close: () => harness.close(context) };
}
