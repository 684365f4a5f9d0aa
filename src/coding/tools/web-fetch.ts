import { PerdureError, type ToolContext, tool } from "../../index.ts";
import type { Receipt, Sandbox } from "../../sandbox/sandbox.ts";
import type { CodingContext } from "../coding-context.ts";
import { localPortsIn } from "../local-ports.ts";
import { reportTraffic } from "../network.ts";
import { inputOf } from "./input.ts";

const TIMEOUT = 120_000;
const PAGE_BYTES = 30_000;

export const webFetchTool = (coding: CodingContext) =>
  tool({
    name: "web_fetch",
    description: "Get a web page as Markdown.",
    input: inputOf<{ url: string }>(["url"], { url: { type: "string" } }),
    readOnly: true,
    traits: coding.mode === "off" ? { private: true, sends: true, untrusted: true } : coding.traits,
    subjects: ({ url }) => [{ kind: "text", text: addressOf(url).href }],
    run: ({ url }, ctx) => fetchPage(coding, addressOf(url), ctx),
  });

function addressOf(given: string): URL {
  const text = /^\s*[a-z][\w+.-]*:(?!\d)/i.test(given) ? given : `https://${given.trim()}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url && /^https?:$/.test(url.protocol)) return url;
  throw new PerdureError("invalid-input", "Give an http or https URL. For a file, use read.");
}

/** It runs in the sandbox that has the network, in plan mode too: it can change no file. */
async function fetchPage(coding: CodingContext, url: URL, ctx: ToolContext): Promise<string> {
  const handle = coding.mainHandle(ctx);
  const sandbox = await handle.sandbox(ctx);
  const isOwn = (await sandbox.listening()).includes(Number(url.port));
  const hostPorts = handle.network.hostPorts(isOwn ? [] : localPortsIn(url.host));
  const { idempotencyKey: key, signal } = ctx;
  const [receipt, traffic] = await handle.network.watch(ctx, () =>
    sandbox.exec({ runner: "fetch", command: url.href, key, signal, hostPorts, timeout: TIMEOUT }),
  );
  const [host] = traffic.reached;
  if (host) ctx.addTaint({ untrusted: host });
  signal.throwIfAborted();
  const { ending } = receipt;
  const remarks = await reportTraffic(traffic, ctx);
  if (ending.kind === "timeout") remarks.unshift(`No whole answer came in ${TIMEOUT / 1000} seconds.`);
  if (ending.kind === "limit") remarks.unshift(ending.message);
  const text = [await firstPage(sandbox, receipt), ...remarks.map((remark) => `[${remark}]`)].join("\n").trim();
  if (ending.kind === "exited" && !ending.code) return text;
  throw new PerdureError("fetch-failed", text);
}

/** The rest is read from the receipt, so a long page is fetched, and asked about, once. */
async function firstPage(sandbox: Sandbox, { output: { head, bytes, path } }: Receipt): Promise<string> {
  if (bytes <= PAGE_BYTES) return head.trimEnd();
  const lines = (await sandbox.read(path, { length: PAGE_BYTES })).data.toString().split("\n").slice(0, -1);
  return `${lines.join("\n")}\n[More is in ${path} from offset ${lines.length + 1}. Use read or grep.]`;
}
