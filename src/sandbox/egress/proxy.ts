import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer, type IncomingMessage, type ServerResponse, STATUS_CODES } from "node:http";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { TLSSocket } from "node:tls";
import { messageOf } from "../../core/errors.ts";
import type { Authority } from "./authority.ts";
import { type Credential, checkCredential, credentialsFor } from "./credentials.ts";
import { type Forwarding, forward, type Target } from "./forward.ts";
import { type Attempt, Gate, type GateOptions, Refused } from "./gate.ts";
import { authorityOf, parseDestination } from "./hosts.ts";
import { createByteRedactor, secretsOf } from "./redaction.ts";

export interface EgressOptions extends GateOptions {
  /** Each is added for its host, which must be allowed too. Only these hosts' HTTPS is opened. */
  credentials?: readonly Credential[];
  /** The authorities, in PEM, that the hosts of credentials are checked against. Node's own by default. */
  ca?: string;
}

/** A running proxy. It can be given as a sandbox policy's `egress`. */
export interface EgressProxy {
  /** The path of its Unix socket, in a folder that only this user can enter. */
  socket: string;
  /** The certificate of its authority, if it has credentials. The key is in no file. */
  caFile?: string;
  /** Cuts the open connections that the allow list no longer admits. Call it when the list narrows. */
  recheck(): Promise<void>;
  close(): Promise<void>;
}

/** A socket's whole path must fit in 104 bytes on macOS and 108 on Linux, or it is silently cut short. */
const MAX_TEMPORARY_FOLDER_BYTES = 60;
const MAX_CONNECTIONS = 1024;
const TLS_HANDSHAKE = 0x16;
const ESTABLISHED = "HTTP/1.1 200 Connection Established\r\n\r\n";
const USAGE = "This is a proxy. Send it an absolute http:// or https:// URL, or CONNECT with a host and port.";

/** Starts the HTTP proxy that is a sandbox's one way out. */
export async function startEgressProxy(options: EgressOptions): Promise<EgressProxy> {
  const credentials = (options.credentials ?? []).map(checkCredential);
  const authority = credentials.length ? await (await import("./authority.ts")).createAuthority() : undefined;
  const gate = new Gate(options);
  const redactor = createByteRedactor(secretsOf(credentials));
  const usable = (attempt: Attempt) =>
    credentialsFor(credentials, attempt).filter((one) => one.downloads === undefined || options.mayUseToken?.(attempt));
  const server = new ProxyServer({ gate, credentialsFor: usable, redactor, ca: options.ca }, authority);

  const parent = Buffer.byteLength(tmpdir()) <= MAX_TEMPORARY_FOLDER_BYTES ? tmpdir() : "/tmp";
  const folder = await mkdtemp(join(parent, "perdure-egress-"));
  const socket = join(folder, "proxy.sock");
  const caFile = join(folder, "ca.pem");
  if (authority) await writeFile(caFile, authority.certificate);
  await server.listen(socket);
  return {
    socket,
    caFile: authority && caFile,
    recheck: () => gate.recheck(),
    async close() {
      server.close();
      await rm(folder, { recursive: true, force: true });
    },
  };
}

class ProxyServer {
  readonly #forwarding: Forwarding;
  readonly #authority?: Authority;
  // An upload may take any time, and a command has a timeout of its own.
  readonly #http = createServer({ requestTimeout: 0, requireHostHeader: false });
  readonly #clients = new Set<Socket>();
  /** Tunnels whose requests the proxy reads, in order to add a credential. */
  readonly #opened = new WeakMap<Socket, Omit<Target, "path">>();

  constructor(forwarding: Forwarding, authority?: Authority) {
    this.#forwarding = forwarding;
    this.#authority = authority;
    this.#http.maxConnections = MAX_CONNECTIONS;
    this.#http.on("connection", (client) => {
      this.#clients.add(client);
      client.on("error", () => client.destroy()).on("close", () => this.#clients.delete(client));
    });
    this.#http.on("request", (request, response) => this.#request(request, response));
    this.#http.on("connect", (request, _, head) => this.#connect(request, head));
  }

  async listen(path: string): Promise<void> {
    await once(this.#http.listen(path).unref(), "listening");
  }

  close(): void {
    this.#http.close();
    for (const client of this.#clients) client.destroy();
  }

  async #request(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const answer = ({ status, text }: Failure) =>
      response.writeHead(status, { "content-type": "text/plain", connection: "close" }).end(`${text}\n`);
    const target = targetOf(request, this.#opened.get(request.socket));
    if (!target) return void answer({ status: 400, text: USAGE });
    try {
      await forward(request, response, target, this.#forwarding);
    } catch (error) {
      if (response.headersSent) response.destroy();
      else answer(failureOf(error, target.attempt));
    }
  }

  async #connect(request: IncomingMessage, head: Buffer): Promise<void> {
    const { gate, credentialsFor } = this.#forwarding;
    const client = request.socket;
    const destination = this.#opened.has(client) ? undefined : parseDestination(request.url ?? "");
    if (!destination) return refuseTunnel(client, { status: 400, text: USAGE });
    const attempt = { ...destination, key: keyOf(request) };
    const closed = new AbortController();
    client.on("close", () => closed.abort()).unshift(head);
    try {
      const route = await gate.route(attempt);
      if (this.#authority && credentialsFor(attempt).length) {
        return await this.#openTunnel(client, attempt, this.#authority);
      }
      const server = await gate.open(route, false, closed.signal);
      client.write(ESTABLISHED);
      client.pipe(server).pipe(client);
      server.on("close", () => client.destroySoon());
    } catch (error) {
      refuseTunnel(client, failureOf(error, attempt));
    }
  }

  /** Terminates a tunnel as its server. Some clients tunnel plain HTTP too, which the first byte shows. */
  async #openTunnel(client: Socket, attempt: Attempt, authority: Authority): Promise<void> {
    const secureContext = authority.contextFor(attempt.host);
    client.write(ESTABLISHED);
    await once(client, "readable");
    const first: Buffer | null = client.read();
    if (!first) return void client.destroy();
    client.unshift(first);
    const secure = first[0] === TLS_HANDSHAKE;
    const inner = secure ? new TLSSocket(client, { isServer: true, secureContext }) : client;
    this.#opened.set(inner, { attempt, secure });
    this.#http.emit("connection", inner);
  }
}

function targetOf(request: IncomingMessage, tunnel: Omit<Target, "path"> | undefined): Target | undefined {
  const url = request.url ?? "";
  // In a tunnel, an absolute URL would name another host to the server, as a forged `Host` would.
  if (tunnel) return url.startsWith("/") ? { ...tunnel, path: url } : undefined;
  const [, scheme, authority = "", rest = ""] = /^(https?):\/\/(?:[^/?#]*@)?([^/?#]*)(.*)$/i.exec(url) ?? [];
  const secure = scheme?.toLowerCase() === "https";
  const destination = parseDestination(authority, secure ? 443 : 80);
  const path = rest.startsWith("/") ? rest : `/${rest}`;
  return destination && { attempt: { ...destination, key: keyOf(request) }, secure, path };
}

function keyOf({ headers }: IncomingMessage): string | undefined {
  const login = Buffer.from(headers["proxy-authorization"]?.replace(/^basic +/i, "") ?? "", "base64").toString();
  return /^([ -~]{1,200}):/.exec(login)?.[1];
}

interface Failure {
  status: number;
  text: string;
}

function failureOf(error: unknown, attempt: Attempt): Failure {
  if (error instanceof Refused) return { status: 403, text: `Refused by Perdure's proxy: ${error.message}` };
  return { status: 502, text: `Perdure's proxy could not reach ${authorityOf(attempt)}: ${messageOf(error)}` };
}

function refuseTunnel(client: Socket, { status, text }: Failure): void {
  const head = `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\ncontent-type: text/plain\r\nconnection: close`;
  client.resume().end(`${head}\r\ncontent-length: ${Buffer.byteLength(text) + 1}\r\n\r\n${text}\n`);
}
