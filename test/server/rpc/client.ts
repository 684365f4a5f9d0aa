import { once } from "node:events";
import { createInterface } from "node:readline";
import { expect, onTestFinished } from "vitest";
import { WebSocket } from "ws";
import type { ModelServer } from "../../support/model-server.ts";
import { until, type World } from "../../support/world.ts";
import { schemaFaults } from "./codex-schema.ts";

// biome-ignore lint/suspicious/noExplicitAny: each method has its own shape, and the test asserts it
type Json = any;

/** A client as Codex's are: it leaves out the `jsonrpc` field. */
class RpcClient {
  readonly seen: Json[] = [];
  readonly #write: (text: string) => void;
  readonly #taken = new Set<Json>();
  readonly #asked = new Map<string, string>();

  constructor(write: (text: string) => void) {
    this.#write = write;
    onTestFinished(() => expect(this.seen.flatMap((one) => schemaFaults(one, this.#asked.get(one.id)))).toEqual([]));
  }

  send(message: object): void {
    this.#write(JSON.stringify(message));
  }

  /** The whole response. */
  request(method: string, params?: object): Promise<Json> {
    const id = `r${this.#asked.size}`;
    this.#asked.set(id, method);
    this.send({ id, method, params });
    return until(() => this.seen.find((message) => message.id === id));
  }

  async call(method: string, params?: object): Promise<Json> {
    const { result, error } = await this.request(method, params);
    if (error) throw new Error(error.message);
    return result;
  }

  /** The first message of this method that has not been taken yet. */
  async next(method: string): Promise<Json> {
    const message = await until(() => this.seen.find((one) => one.method === method && !this.#taken.has(one)));
    this.#taken.add(message);
    return message;
  }

  all(method: string): Json[] {
    return this.seen.filter((message) => message.method === method).map(({ params }) => params);
  }

  async greet(): Promise<this> {
    await this.call("initialize", { clientInfo: { name: "test", version: "1" } });
    this.send({ method: "initialized" });
    return this;
  }

  async startThread(params: object = {}): Promise<string> {
    return (await this.call("thread/start", params)).thread.id;
  }

  async startTurn(threadId: string, text = "Go.", params: object = {}): Promise<string> {
    return (await this.call("turn/start", { threadId, input: [{ type: "text", text }], ...params })).turn.id;
  }

  async ended(): Promise<Json> {
    return (await this.next("turn/completed")).params.turn;
  }
}

export const modelFlags = ({ url }: ModelServer) => ["--model", "compatible/mock", "--base-url", url];

export function startAppServer(world: World, server: ModelServer, ...flags: string[]) {
  const running = world.perdure("app-server", ...modelFlags(server), ...flags);
  const client = new RpcClient((text) => running.child.stdin.write(`${text}\n`));
  createInterface(running.child.stdout).on("line", (line) => client.seen.push(JSON.parse(line)));
  return Object.assign(client, { running });
}

export async function connectSocket(url: string, token: string, path = "/v1/app-server") {
  const socket = new WebSocket(url + path, { headers: { authorization: `Bearer ${token}` } });
  onTestFinished(() => socket.terminate());
  const client = Object.assign(new RpcClient((text) => socket.send(text)), { socket });
  socket.on("message", (frame) => client.seen.push(JSON.parse(String(frame))));
  await once(socket, "open");
  return client.greet();
}
