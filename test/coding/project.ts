import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { type CodingOptions, codingAgent } from "../../src/coding/index.ts";
import { textOf } from "../../src/core/content.ts";
import type { Event } from "../../src/core/events.ts";
import { open } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { World } from "../support/world.ts";

export interface Call {
  name: string;
  input: Record<string, unknown>;
}

export const call = (name: string, input: Call["input"]): Call => ({ name, input });
export const bash = (command: string, more = {}) => call("bash", { command, ...more });

/** A workspace, and a session of the coding agent in it whose model makes the calls that a test queues. */
export async function project(options: CodingOptions = {}) {
  const world = new World();
  const { root, workspace } = world;
  const queue: Call[] = [];
  const model = scriptedModel(() => (queue.length ? { calls: queue.splice(0, 1) } : { text: "Done." }));
  const start = async () => {
    const agent = codingAgent({ model, workspace, home: world.env.PERDURE_HOME, ...options });
    const runtime = await open({ store: join(root, "store.db"), agents: [agent] });
    return { runtime, session: runtime.session(agent, "test") };
  };
  let current = await start();
  onTestFinished(async () => {
    await current.runtime.close();
    await world.close();
  });

  async function events<T extends Event["type"]>(type: T): Promise<Event<T>[]> {
    const found: Event[] = [];
    for await (const event of current.session.events()) if (event.type === type) found.push(event);
    return found as Event<T>[];
  }

  /** The outcomes of the model's calls so far. */
  async function results() {
    const asked = (await events("call.requested"))
      .filter(({ data }) => !data.parent && !["allow_hosts", "plan_mode"].includes(data.name))
      .map(({ seq }) => `c${seq}`);
    const finished = (await events("call.finished")).filter(({ data }) => asked.includes(data.call));
    return finished.map(({ data, content = [] }) => ({ status: data.status, text: textOf(content), parts: content }));
  }

  const notices: string[] = [];
  function run(...calls: Call[]) {
    queue.push(...calls);
    return current.session.run("Go on.", {
      onEvent: (event) => void (event.type === "delta" && event.kind === "notice" && notices.push(event.text)),
    });
  }

  return {
    root,
    notices,
    events,
    results,
    run,
    get session() {
      return current.session;
    },
    path: world.path.bind(world),
    read: world.read.bind(world),
    write: world.write.bind(world),
    exists: world.exists.bind(world),
    /** Makes the calls, and gives the text of their results. */
    async texts(...calls: Call[]) {
      await run(...calls);
      return (await results()).slice(-calls.length).map(({ text }) => text);
    },
    /** Makes a call in the same session from another process. `extensions` is source code. */
    runElsewhere(one: Call, extensions = "[]") {
      const program = `
        import { open } from "perdure";
        import { codingAgent } from "perdure/coding";
        import { scriptedModel } from "perdure/testing";
        const model = scriptedModel(() => ({ calls: [${JSON.stringify(one)}] }));
        const agent = codingAgent({ ...${JSON.stringify(options)}, model, extensions: ${extensions} });
        const runtime = await open({ store: "../store.db", agents: [agent] });
        await runtime.session(agent, "test").run("Go.");`;
      return world.start(process.execPath, world.module(program));
    },
    notes: async () => (await events("note.added")).map(({ content }) => textOf(content)),
    async restart() {
      await current.runtime.close({ grace: 0 });
      current = await start();
    },
  };
}

/** A web server on loopback that stands for the outside world. */
export async function service() {
  const hits: string[] = [];
  const server = createServer((request, response) => {
    hits.push(request.url ?? "");
    response.end("hello");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  const host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { host, hits, curl: `curl -sS --noproxy '' http://${host}/` };
}
