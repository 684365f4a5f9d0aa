import { execFileSync } from "node:child_process";
import { connect } from "node:net";
import { PassThrough } from "node:stream";
import fc from "fast-check";
import { expect } from "vitest";
import { authorityOf, covers, parseDestination, parseHostPattern } from "../../src/sandbox/egress/hosts.ts";
import { createRedactor } from "../../src/sandbox/egress/redaction.ts";
import { gitSettings } from "../../src/sandbox/layout/git.ts";
import { Peer } from "../../src/sandbox/protocol/peer.ts";
import { placeGitSetup } from "../../src/sandbox/supervisor/git.ts";
import { test } from "../support/world.ts";
import { get, proxyFor, service } from "./egress/network.ts";

const numRuns = Number(process.env.FUZZ_RUNS ?? 200);
const runs = { seed: Number(process.env.SEED ?? 1), numRuns };
const timeout = Math.max(240_000, 300 * numRuns);

const soup = (pieces: string[], maxLength = 6) => fc.string({ unit: fc.constantFrom(...pieces), maxLength });

test("a host is read as a URL's is, and has one spelling", { timeout }, () => {
  const pieces = [
    ..."aZ1.*:-_/@#?\\% \t[]",
    ".test",
    "[::1]",
    "[::ffff:1.2.3.4]",
    ":80",
    "0x7f",
    "%41",
    "é",
    "ß",
    "。",
    "①",
  ];
  const property = fc.property(soup(pieces), (text) => {
    parseHostPattern(text);
    const destination = parseDestination(text, 80);
    if (!destination) return;
    const url = new URL(`http://${text}`);
    expect([url.username, url.pathname, url.search, url.hash]).toEqual(["", "/", "", ""]);
    expect(parseDestination(url.host, 80)).toEqual(destination);
    expect(parseDestination(authorityOf(destination))).toEqual(destination);
    expect(covers(parseHostPattern(authorityOf(destination)) ?? { host: "" }, destination)).toBe(true);
  });
  fc.assert(property, runs);
});

test("no request crashes the proxy, reaches an unlisted server or brings a credential back", { timeout }, async () => {
  const secret = "canary-0123456789";
  const listed = await service((request, response) =>
    request.resume().on("end", () => response.end(JSON.stringify(request.headers))),
  );
  const [plain, unlisted] = [await service(), await service()];
  const credentials = [{ host: listed.host, header: "X-Key", value: secret }];
  const proxy = await proxyFor([listed.host, plain.host], { credentials });

  // Junk goes anywhere but into an address, so a request can only ever name one of these three servers.
  const host = fc.constantFrom(listed.host, listed.host, plain.host, unlisted.host);
  const junk = fc.oneof(fc.constant(""), soup([..."a/ ?#%\\:;\t\r\n\0\xff\x16", "..", "\r\n"], 3));
  const target = fc.oneof(
    fc
      .tuple(
        fc.constantFrom("http://", "HTTP://", "http://a:b@", `http://${plain.host}@`, "https://", "//"),
        host,
        junk,
      )
      .map(([start, authority, rest]) => `${start}${authority}/${rest}`),
    fc.constantFrom("/", "*"),
  );
  const line = fc.oneof(
    fc.tuple(fc.constantFrom("GET", "POST", "HEAD", "OPTIONS", "TRACE", "get"), target).map((words) => words.join(" ")),
    host.map((authority) => `CONNECT ${authority}`),
  );
  const header = fc.oneof(
    host.map((authority) => `Host: ${authority}`),
    fc.constantFrom(
      ...["Content-Length: 5", "Content-Length: -1", "Transfer-Encoding: chunked", "Transfer-Encoding: gzip, chunked"],
      ...["Connection: upgrade\r\nUpgrade: websocket", "Connection: x-key", "Expect: 100-continue", "Trailer: a"],
    ),
    fc
      .tuple(fc.constantFrom("Proxy-Authorization: Basic ", "X-Key: ", "__proto__: ", ""), junk)
      .map((both) => both.join("")),
  );
  const body = fc.oneof(fc.constantFrom("", "hello", "5\r\nhello\r\n0\r\n\r\n"), junk);
  const request = fc
    .tuple(line, fc.constantFrom("1.1", "1.1", "1.0", "2.0"), fc.array(header, { maxLength: 3 }), body)
    .map(([first, version, headers, rest]) => [`${first} HTTP/${version}`, ...headers, "", rest].join("\r\n"));

  const property = fc.asyncProperty(fc.array(request, { minLength: 1, maxLength: 3 }), async (requests) => {
    const client = connect(proxy.socket).on("error", () => {});
    let answer = "";
    // A request may lack its end, so the client hangs up soon, answered or not.
    const timer = setTimeout(() => client.end(), 20);
    client.on("data", (data) => (answer += data)).write(requests.join(""), "latin1");
    await new Promise((closed) => client.on("close", closed));
    clearTimeout(timer);
    expect(answer).toMatch(/^(HTTP\/1\.1 \d{3} |$)/);
    expect(answer).not.toContain(secret);
  });
  await fc.assert(property, runs);
  expect((await get(proxy, `http://${listed.host}/`)).text).toContain(`"x-key":"${"*".repeat(secret.length)}"`);
  expect(unlisted.sockets).toHaveLength(0);
  expect(listed.requests.filter(({ headers }) => headers.host !== listed.host)).toEqual([]);
  expect(plain.requests.filter(({ headers }) => headers["x-key"] === secret)).toEqual([]);
});

test("any secret is hidden, plain or encoded, however a stream is cut", { timeout }, () => {
  const secret = fc.string({ unit: "binary", minLength: 8, maxLength: 20 }).filter((text) => text.trim().length >= 8);
  const form = fc.constantFrom<(text: string) => string>(
    (text) => text,
    encodeURIComponent,
    (text) => JSON.stringify(text).slice(1, -1),
    (text) => Buffer.from(text).toString("hex"),
  );
  const property = fc.property(secret, form, fc.nat(60), (given, encode, cut) => {
    const text = `<${encode(given.trim())}>`;
    const live = createRedactor([given]).stream();
    expect(live.push(text.slice(0, cut)) + live.push(text.slice(cut)) + live.end()).toMatch(/^<?\[redacted\].*$/s);
  });
  fc.assert(property, runs);
});

test("whatever a supervisor says is answered, ignored or ends the connection", { timeout }, async () => {
  const value = fc.oneof(fc.constantFrom(0, "echo", "constructor", "__proto__"), fc.jsonValue({ maxDepth: 1 }));
  const message = fc.record(
    { id: value, method: value, params: value, result: value, error: value },
    { requiredKeys: [] },
  );
  const line = fc.oneof({ weight: 5, arbitrary: message.map((one) => JSON.stringify(one)) }, fc.json(), fc.string());
  type Echo = { echo(params: unknown): unknown };
  const property = fc.asyncProperty(fc.array(line, { maxLength: 3 }), fc.nat(50), async (lines, cut) => {
    const input = new PassThrough();
    const peer = new Peer<Echo, Echo>(input, new PassThrough(), { echo: (params) => params }, (cause) =>
      peer.fail(Object.assign(new Error(cause), { code: "broken" })),
    );
    const answer = peer.request("echo", 1);
    const text = [...lines, '{"id":0}', ""].join("\n");
    input.write(text.slice(0, cut));
    input.write(text.slice(cut));
    await answer.catch((error) => expect(error.code).toBeTypeOf("string"));
  });
  await fc.assert(property, runs);
});

test("git reads the settings that are written for it, and its listing is read back", { timeout }, async ({ world }) => {
  execFileSync("git", ["init", "-q"], { cwd: world.workspace, env: world.env });
  world.write(".git/config", "[include]\npath = ../git/config\n");
  const property = fc.asyncProperty(fc.array(soup([...'a \t\n"\\#;=[]é', "\\n"]), { minLength: 1 }), async (values) => {
    const settings = values.map((value) => ["fuzz.name", value]);
    placeGitSetup({ settings, repositories: [], forced: [], ignore: "", attributes: "" }, world.workspace, "signer");
    const listed = (await gitSettings("git", world.workspace)).settings.filter(({ key }) => key === "fuzz.name");
    expect(listed.map(({ value }) => value)).toEqual(values);
  });
  await fc.assert(property, runs);
});
