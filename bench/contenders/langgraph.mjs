// LangGraph at its fastest: a hand-built graph on delta messages, with SQLite checkpoints that it does not sync.
import { AIMessage, HumanMessage, ToolMessage } from "@langchain/core/messages";
import { END, MessagesDeltaValue, START, StateGraph, StateSchema } from "@langchain/langgraph";
import { SqliteSaver } from "@langchain/langgraph-checkpoint-sqlite";

export async function open({ store, result }) {
  const checkpointer = SqliteSaver.fromConnString(store);
  const model = ({ messages }, { configurable: { job } }) => {
    const last = messages.at(-1);
    const step = last.tool_call_id ? Number(last.tool_call_id) + 1 : job.from;
    const calls = step < job.to ? [{ id: `${step}`, name: "work", args: { step } }] : [];
    return { messages: [new AIMessage({ content: calls.length ? "" : "Done.", tool_calls: calls })] };
  };
  const work = async ({ messages }, { configurable: { job } }) => {
    const [{ id, args }] = messages.at(-1).tool_calls;
    job.onStep();
    return { messages: [new ToolMessage({ content: await result(args.step), tool_call_id: id })] };
  };
  const graph = new StateGraph(new StateSchema({ messages: MessagesDeltaValue }))
    .addNode("model", model)
    .addNode("work", work)
    .addEdge(START, "model")
    .addConditionalEdges("model", ({ messages }) => (messages.at(-1).tool_calls.length ? "work" : END))
    .addEdge("work", "model")
    .compile({ checkpointer });
  const invoke = (input, session, job) =>
    graph.invoke(input, {
      configurable: { thread_id: session, job },
      recursionLimit: job.to * 2 + 10,
      durability: job.durability,
    });
  return {
    run: (session, job) => invoke({ messages: [new HumanMessage("Work.")] }, session, job),
    resume: (session, job) => invoke(null, session, job),
    close: () => checkpointer.db.close(),
  };
}
