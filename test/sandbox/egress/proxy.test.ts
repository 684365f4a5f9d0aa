import { spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { describe, expect, test, vi } from "vitest";
import { registerServer } from "../../../src/sandbox/egress/servers.ts";
import { get, getSecurely, proxyFor, send, serversAuthority, service, tunnel } from "./network.ts";

const TOKEN = "token-0123456789";
const bearer = (host: string) => ({ credentials: [{ host, header: "Authorization", value: `Bearer ${TOKEN}` }] });

describe("the allow list", () => {
  test("a listed host is reached by plain HTTP and by tunnel, and each connection is reported", async () => {
    const { host, port, requests } = await service((request, response) => request.pipe(response));
    const proxy = await proxyFor([host]);
    const body = randomBytes(3_000_000);
    const headers = { "proxy-authorization": `Basic ${btoa("call-1:x")}` };
    const plain = await get(proxy, `http://0x7f.1:${port}/a/../b?c`, { method: "POST", headers }, body);
    const { socket } = await tunnel(proxy, host);
    const tunnelled = await send({ createConnection: () => socket, method: "POST" }, body);

    expect([plain.bytes.equals(body), tunnelled.bytes.equals(body)]).toEqual([true, true]);
    expect(requests[0]?.url).toBe("/a/../b?c");
    expect(requests[0]?.headers).not.toHaveProperty("proxy-authorization");
    const connection = { host: "127.0.0.1", port, addresses: ["127.0.0.1"], credential: false };
    expect(proxy.connections).toEqual([{ ...connection, key: "call-1" }, connection]);
  });

  test("a new host is refused with the reason, before its name is looked up", async () => {
    const resolve = vi.fn(async () => ["127.0.0.1"]);
    const proxy = await proxyFor(["*.example.test"], { resolve });
    const refused = await tunnel(proxy, "New.test.:443");
    expect([refused.status, await text(refused.socket)]).toEqual([
      403,
      expect.stringContaining("new.test:443 is not on"),
    ]);
    expect(await get(proxy, "http://a.example.test@new.test/")).toMatchObject({
      status: 403,
      text: expect.stringContaining("allow list"),
    });
    expect(proxy.refusals).toMatchObject([{ reason: "not-allowed", entry: "new.test:443" }, { entry: "new.test:80" }]);
    expect([resolve.mock.calls, proxy.connections]).toEqual([[], []]);
  });

  test("a connection whose report fails never opens", async () => {
    const { host, sockets } = await service();
    const proxy = await proxyFor([host], { onConnect: () => Promise.reject(new Error("the disk is full")) });
    expect((await get(proxy, `http://${host}/`)).text).toContain("the disk is full");
    expect((await tunnel(proxy, host)).status).toBe(502);
    expect(sockets).toEqual([]);
  });

  test("a list that narrows cuts the tunnels that it no longer admits", async () => {
    const [kept, dropped] = [await service(), await service()];
    const allowed = [kept.host, dropped.host];
    const proxy = await proxyFor(allowed);
    const [open, cut] = [await tunnel(proxy, kept.host), await tunnel(proxy, dropped.host)];
    allowed.pop();
    await Promise.all([proxy.recheck(), once(cut.socket.resume(), "close")]);
    expect((await send({ createConnection: () => open.socket })).text).toBe("hello");
    expect((await get(proxy, `http://${dropped.host}/`)).status).toBe(403);
  });
});

describe("addresses", () => {
  test("a listed name that leads to this machine is refused", async () => {
    const { port, sockets } = await service();
    const proxy = await proxyFor(["public.test", "*"]);
    expect((await get(proxy, `http://public.test:${port}/`)).text).toContain("leads to 127.0.0.1");
    expect((await tunnel(proxy, `[::ffff:7f00:1]:${port}`)).status).toBe(403);
    expect(proxy.refusals.map(({ reason }) => reason)).toEqual(["private-address", "private-address"]);
    expect(sockets).toEqual([]);
  });

  test("an allowed name at a company's private address names that address for a person to allow", async () => {
    const proxy = await proxyFor(["registry.test"], { resolve: async () => ["10.0.0.5"] });
    expect((await tunnel(proxy, "registry.test:443")).status).toBe(403);
    expect([proxy.refusals, proxy.connections]).toMatchObject([[{ address: "10.0.0.5:443" }], []]);
  });

  test("a name is resolved once, and only an address that passed is used", async () => {
    const { host, port } = await service();
    const resolve = vi.fn(async () => ["127.0.0.2", "127.0.0.1"]);
    const proxy = await proxyFor(["registry.test", host], { resolve });
    expect((await get(proxy, `http://registry.test:${port}/`)).text).toBe("hello");
    expect([resolve.mock.calls.length, proxy.connections[0]?.addresses]).toEqual([1, ["127.0.0.1"]]);
  });

  test("a registered server is out of reach by any name, for as long as its process lives", async () => {
    const { host, port, sockets } = await service();
    const proxy = await proxyFor([host, "localhost", "alias.test"]);
    const unregister = registerServer(proxy.home, port);
    for (const name of ["127.1", "localhost", "alias.test"]) await get(proxy, `http://${name}:${port}/`);
    await tunnel(proxy, host);
    expect([proxy.refusals.map(({ reason }) => reason), sockets]).toEqual([Array(4).fill("own-server"), []]);

    unregister();
    writeFileSync(join(proxy.home, "servers", `${port}-${spawnSync("true").pid}`), "");
    expect((await get(proxy, `http://localhost:${port}/`)).text).toBe("hello");
  });

  test("the user's own proxy carries what only it can resolve, and not what is local", async () => {
    const [target, upstream] = [await service(), await service()];
    const asked: unknown[] = [];
    upstream.server.on("connect", ({ url, headers }, socket) => {
      asked.push([url, headers["proxy-authorization"]]);
      socket.write("HTTP/1.1 200 OK\r\n\r\n");
      socket.pipe(connect(target.port, "127.0.0.1")).pipe(socket);
    });
    const proxy = await proxyFor(["far.test", target.host], { resolve: () => Promise.reject(new Error("no DNS")) });
    vi.stubEnv("https_proxy", `http://ann:p%40ss@${upstream.host}`);
    for (const host of ["far.test:8080", target.host]) expect((await get(proxy, `http://${host}/`)).text).toBe("hello");
    expect(asked).toEqual([["far.test:8080", `Basic ${btoa("ann:p@ss")}`]]);
  });
});

describe("credentials", () => {
  test("one goes to the address connected to, whatever Host says", async () => {
    const [listed, other] = [await service(), await service()];
    const proxy = await proxyFor([listed.host, other.host], bearer(listed.host));
    await get(proxy, `http://${other.host}/`, { headers: { host: listed.host } });
    await get(proxy, `http://${listed.host}/`, { headers: { host: other.host, authorization: "placeholder" } });
    const { socket } = await tunnel(proxy, listed.host);
    await send({ createConnection: () => socket });

    expect(other.requests[0]?.headers.authorization).toBeUndefined();
    const expected = { headers: { host: listed.host, authorization: `Bearer ${TOKEN}` } };
    expect(listed.requests).toMatchObject([expected, expected]);
    expect(proxy.connections.map(({ credential }) => credential)).toEqual([false, true, true]);
  });

  test("HTTPS is opened only for a credential's host, whose own certificate is checked", async () => {
    const { host, port, requests } = await service(undefined, true);
    const api = `api.test:${port}`;
    const proxy = await proxyFor([host, "*.test"], bearer(api));
    expect((await getSecurely(proxy, api, { headers: { host: "other.test" } })).text).toBe("hello");
    expect((await getSecurely(proxy, `other.test:${port}`, { ca: serversAuthority.certificate })).text).toBe("hello");
    expect((await getSecurely(proxy, api, { path: "https://other.test/" })).status).toBe(400);
    expect(requests.map(({ headers }) => headers.authorization)).toEqual([`Bearer ${TOKEN}`, undefined]);
    expect(requests[0]?.headers.host).toBe(api);

    const wary = await proxyFor([host, "*.test"], { ...bearer(api), ca: undefined });
    expect(await getSecurely(wary, api)).toMatchObject({ status: 502, text: expect.stringContaining("certificate") });
    expect(requests).toHaveLength(2);
    expect(readdirSync(dirname(proxy.socket))).toEqual(["ca.pem", "proxy.sock"]);
    expect(readFileSync(proxy.caFile ?? "", "utf8")).not.toContain("PRIVATE");
  });

  test("one that the server echoes does not come back, and other bytes are untouched", async () => {
    const binary = randomBytes(200_000);
    const { host } = await service(({ url, headers }, response) => {
      const sent = String(headers.authorization);
      if (url === "/binary") return response.end(binary);
      if (url === "/gzip") return response.setHeader("content-encoding", "gzip").end(gzipSync(`a ${sent} z`));
      if (url === "/unknown") return response.setHeader("content-encoding", "other").end(sent);
      response.writeHead(200, sent, { "x-seen": sent });
      for (const character of `a ${sent} z`) response.write(character);
      response.end();
    });
    const proxy = await proxyFor([host], bearer(host));
    const hidden = "*".repeat(`Bearer ${TOKEN}`.length);
    expect(await get(proxy, `http://${host}/`)).toMatchObject({ text: `a ${hidden} z`, headers: { "x-seen": hidden } });
    expect((await get(proxy, `http://${host}/gzip`)).text).toBe(`a ${hidden} z`);
    expect((await get(proxy, `http://${host}/unknown`)).status).toBe(502);
    expect((await get(proxy, `http://${host}/binary`)).bytes.equals(binary)).toBe(true);
  });

  test("one that cannot be sent is refused at the start, without its value", async () => {
    const credentials = [{ host: "a.test", header: "Authorization", value: `${TOKEN}\nx` }];
    const error = await proxyFor([], { credentials, home: "unused" }).catch((thrown) => thrown);
    expect(error).toMatchObject({ code: "invalid-credential", message: expect.not.stringContaining(TOKEN) });
  });
});

describe("faults", () => {
  test("bad requests, dead servers and cut answers are told apart, and the proxy goes on", async () => {
    const dead = await service();
    dead.server.close();
    const { host } = await service(({ url }, response) => {
      if (url === "/cut") response.write("half", () => response.destroy());
      else response.end("hello");
    });
    const proxy = await proxyFor([host, dead.host]);
    expect(await text(connect(proxy.socket).end("nonsense\r\n\r\n"))).toContain("400");
    expect([(await get(proxy, "/")).status, (await tunnel(proxy, "no-port")).status]).toEqual([400, 400]);
    expect((await get(proxy, `http://${dead.host}/`)).text).toContain("ECONNREFUSED");
    await expect(get(proxy, `http://${host}/cut`)).rejects.toThrow();
    expect((await get(proxy, `http://${host}/`)).text).toBe("hello");
  });

  test("the body of a GET stays a body, and never becomes a second request", async () => {
    const { host, requests } = await service((request, response) => request.pipe(response));
    const proxy = await proxyFor([host]);
    const body = "GET /second HTTP/1.1\r\nhost: a\r\n\r\n";
    const answer = await get(proxy, `http://${host}/`, { headers: { "transfer-encoding": "chunked" } }, body);
    expect([answer.text, requests.length]).toEqual([body, 1]);
  });

  test("the socket is private, fits under a long TMPDIR, and leaves nothing behind", async () => {
    const { host } = await service();
    const { home } = await proxyFor([]);
    mkdirSync(join(home, "x".repeat(120)));
    vi.stubEnv("TMPDIR", join(home, "x".repeat(120)));
    const proxy = await proxyFor([host], { home });
    expect(statSync(dirname(proxy.socket)).mode & 0o777).toBe(0o700);
    const { socket } = await tunnel(proxy, host);
    await Promise.all([proxy.close(), once(socket.resume(), "close")]);
    expect(existsSync(dirname(proxy.socket))).toBe(false);
  });
});
