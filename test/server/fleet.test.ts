import { rmSync } from "node:fs";
import { beforeAll, describe, expect, onTestFinished } from "vitest";
import { connect } from "../../src/client/index.ts";
import type { LocalCluster } from "../../src/cluster/local.ts";
import type { Delta, Event } from "../../src/index.ts";
import { cannotHave, dataFolder, startServers, startWorker } from "../cluster/fleet.ts";
import { PGBOUNCER, startPooler } from "../support/pooler.ts";
import { lacks } from "../support/programs.ts";
import { test, until, type World } from "../support/world.ts";
import { connectSocket } from "./rpc/client.ts";
import { TOKEN } from "./served.ts";

/** Its first reply stops half way, until there is a file named as the message. Its second comes all at once. */
const AGENT = `
  import { appendFileSync, existsSync } from "node:fs";
  import { setTimeout as sleep } from "node:timers/promises";
  import { agent, tool } from "perdure";
  const model = { id: "own/teller", window: () => Infinity, async reply({ messages }, { step, onDelta }) {
    const words = step ? ["The ", "end."] : ["Once ", "upon ", "a ", "time."];
    const gate = messages[0].parts[0].text;
    if (!step) appendFileSync(gate + ".begun", "x");
    for (const [at, text] of words.entries()) {
      while (at === 2 && !existsSync(gate)) await sleep(10);
      onDelta({ type: "delta", kind: "text", text });
    }
    const usage = { inputTokens: 90, cachedTokens: 0, outputTokens: 10 };
    return { parts: [{ type: "text", text: words.join("") }], calls: step ? [] : [{ name: "look", arguments: "{}" }], usage };
  } };
  export default agent({ name: "teller", model, tools: [tool({ name: "look", description: "", run: () => "" })] });`;

async function serve(world: World, store: string, ...flags: string[]) {
  world.env.PERDURE_TOKEN = TOKEN;
  const { output } = world.perdure("serve", "--port", "0", "--json", "--store", store, ...flags);
  const { url } = JSON.parse(await until(() => output.stdout || output.stderr));
  return Object.assign(connect({ url, token: TOKEN, retries: 0 }), { url: String(url) });
}

type Server = Awaited<ReturnType<typeof serve>>;

async function tenant(name: string, quota: Parameters<Server["setQuota"]>[1], servers: [Server, Server]) {
  const { token } = await servers[0].createToken({ tenant: name });
  for (const server of servers) await server.setQuota(name, quota);
  const at = ({ url }: Server) => connect({ url, token, retries: 0 });
  return [at(servers[0]), at(servers[1])] as const;
}

/** Follows a session over SSE and JSON-RPC. */
async function audience(server: Server, threadId: string) {
  const heard: (Event | Delta)[] = [];
  const leave = new AbortController();
  onTestFinished(() => leave.abort());
  void (async () => {
    for await (const event of server.session(threadId).events({ follow: true, deltas: true, signal: leave.signal }))
      heard.push(event);
  })();
  const rpc = await connectSocket(server.url, TOKEN);
  await rpc.call("thread/resume", { threadId });
  await until(() => heard.length);
  const replies = () =>
    Object.values(
      rpc.all("item/agentMessage/delta").reduce((texts, { itemId, delta }) => {
        texts[itemId] = (texts[itemId] ?? "") + delta;
        return texts;
      }, {}),
    );
  return { heard, rpc, replies, words: () => heard.map((one) => (one.type === "delta" ? one.text : "")).join("") };
}

const unavailable = (await cannotHave("postgres", "temporal")) || lacks(PGBOUNCER);

describe.skipIf(unavailable)("servers on one store (needs PostgreSQL, Temporal and pgbouncer)", () => {
  let cluster: LocalCluster;
  let pooled: string;

  beforeAll(async () => {
    const folder = dataFolder();
    cluster = await startServers();
    const pooler = await startPooler(cluster.postgres.url, folder);
    pooled = pooler.url.href;
    return async () => {
      pooler.stop();
      await cluster.stop();
      rmSync(folder, { recursive: true });
    };
  });

  test("a worker's events and deltas reach a client on any server, and its spend is refused on all", async ({
    world,
  }) => {
    const agent = ["--agent", world.module(AGENT)];
    const direct = cluster.postgres.url;
    const [plain, listening, deaf] = await Promise.all([
      serve(world, direct, "--no-run", ...agent),
      serve(world, `${pooled}?listen_port=${new URL(direct).port}`, "--no-run", ...agent),
      serve(world, pooled, "--no-run", ...agent),
      startWorker(world, pooled, cluster.temporal.address, ...agent),
    ]);
    const acme = await tenant("acme", { tokensPerDay: 600 }, [plain, deaf]);
    await plain.session("s").create();
    const hearing = [await audience(plain, "s"), await audience(listening, "s")];
    const polling = await audience(deaf, "s");
    await polling.rpc.startTurn("s", "go");
    for (const { words, replies } of hearing) await until(() => words() === "Once upon " && replies()[0] === words());
    const late = await audience(listening, "s");
    world.write("go", "");

    for (const { heard, rpc, replies } of [...hearing, polling, late]) {
      expect(await rpc.ended()).toMatchObject({ status: "completed" });
      expect(replies()).toEqual(["Once upon a time.", "The end."]);
      await until(() => heard.some(({ type }) => type === "turn.ended"));
      const seqs = heard.flatMap((one) => (one.type === "delta" ? [] : one.seq));
      expect(seqs).toEqual(seqs.map((_, at) => at + 1));
      const order = heard.filter(({ type }) => /^(delta|model\.)/.test(type)).map(({ type }) => type);
      expect(order.join(" ")).toMatch(/^(model.requested (delta )*model.replied ?){2}$/);
    }
    expect(polling.words()).toBe("");

    await until(async () => {
      const ending = await acme[0].session(crypto.randomUUID()).run("go").catch(Object);
      return ending.code === "quota-spend";
    });
    expect((await acme[1].me()).spent.tokens).toBeLessThanOrEqual(600);
    for (const client of acme) await expect(client.session("x").send("go")).rejects.toMatchObject({ status: 429 });
  });

  test("requests a minute and sessions at once are counted over all servers", async ({ world }) => {
    const agent = ["--agent", world.module(AGENT)];
    const servers = await Promise.all([serve(world, cluster.postgres.url, ...agent), serve(world, pooled, ...agent)]);

    const hasty = await tenant("hasty", { requestsPerMinute: 100 }, servers);
    const asking = hasty.flatMap((client) => Array.from({ length: 110 }, () => client.me().catch(({ code }) => code)));
    const refused = (await Promise.all(asking)).filter((answer) => answer === "quota-rate");
    expect(refused).toHaveLength(120);

    const busy = await tenant("busy", { concurrency: 2 }, servers);
    const runs = busy.flatMap((client, at) => ["a", "b", "c"].map((name) => client.session(name + at).run("hold")));
    const begun = () => (world.exists("hold.begun") ? world.read("hold.begun").length : 0);
    await until(() => begun() >= 2);
    // Both schedulers sweep past the waiting sessions to run these.
    world.write("go", "");
    for (const [at, server] of [...servers, ...servers].entries()) await server.session(`other${at}`).run("go");
    expect(begun()).toBe(2);
    world.write("hold", "");
    for (const { text } of await Promise.all(runs)) expect(text).toBe("The end.");
  });
});
