import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { Bucket } from "../../src/store/bucket.ts";

afterEach(() => void vi.unstubAllEnvs());

const KEYS = { AWS_ACCESS_KEY_ID: "unused", AWS_SECRET_ACCESS_KEY: "unused" };

/** A real server is in test/cluster. These do what that cannot be made to. */
async function serve(listener: RequestListener) {
  const server = createServer(listener);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { server, host, env: { AWS_ENDPOINT_URL_S3: `http://${host}` } };
}

test("a download outlasts dropped connections, an empty page and keys that are not URL-encoded", async () => {
  const more = (token: string) =>
    `<IsTruncated>true</IsTruncated><NextContinuationToken>${token}</NextContinuationToken>`;
  const pages: Record<string, string> = {
    "": `<Key>data/a+b &amp; 100%</Key>${more("+/=")}`,
    "+/=": more("last"),
    last: "<Key>data/z</Key><Key>data/../secret</Key><Key>database</Key><IsTruncated>false</IsTruncated>",
  };
  let requests = 0;
  const { env } = await serve((request, response) => {
    const { pathname, searchParams } = new URL(request.url ?? "", "http://bucket");
    if (++requests % 2) request.socket.destroy();
    else
      response.end(
        searchParams.size ? pages[searchParams.get("continuation-token") ?? ""] : decodeURIComponent(pathname),
      );
  });
  const files: Record<string, string> = {};
  for await (const { path, bytes } of new Bucket("s3://b/data/", { ...env, ...KEYS }).files())
    files[path] = String(bytes);
  expect(files).toEqual({ "a+b & 100%": "/b/data/a+b & 100%", z: "/b/data/z" });
});

test("an upload outlasts a server that is busy for seconds, and a refusal is not retried", async () => {
  const statuses = [503, 503, 500, 429, 503, 200, 403];
  const { env } = await serve(
    (request, response) => void request.resume().on("end", () => response.writeHead(statuses.shift() ?? 200).end()),
  );
  const { blobs } = new Bucket("s3://b", { ...env, ...KEYS });
  await blobs.put("tenant", "name", "content");
  await expect(blobs.put("tenant", "name", "content")).rejects.toThrow("PUT failed at s3://b: it answered 403");
});

test("requests go through HTTPS_PROXY, whose refusal is named as the proxy's", async () => {
  const { server, host } = await serve(() => {});
  const asked: (string | undefined)[] = [];
  server.on("connect", (request, socket) => {
    asked.push(request.url);
    socket.end("HTTP/1.1 403 Forbidden\r\n\r\n");
  });
  const { blobs } = new Bucket("s3://b", { ...KEYS, AWS_ENDPOINT_URL: "https://s3.test", HTTPS_PROXY: host });
  await expect(blobs.get("tenant", "name")).rejects.toThrow(`the proxy ${host} answered 403`);
  expect(asked[0]).toBe("s3.test:443");
});

test("a profile's session token is read again once the server says that it has expired", async () => {
  const folder = mkdtempSync(join(tmpdir(), "perdure-keys-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const file = join(folder, "credentials");
  let current = "";
  const rotate = (token: string) => {
    current = token;
    writeFileSync(file, `[fleet]\naws_access_key_id=a\naws_secret_access_key=b\naws_session_token=${token}\n`);
  };
  const { env } = await serve(({ headers }, response) => {
    if (headers["x-amz-security-token"] === current) response.end(current);
    else response.writeHead(400).end("<Error><Code>ExpiredToken</Code></Error>");
  });
  vi.stubEnv("AWS_EC2_METADATA_DISABLED", "true");
  const profile = { AWS_PROFILE: "fleet", AWS_SHARED_CREDENTIALS_FILE: file, AWS_CONFIG_FILE: join(folder, "none") };
  const { blobs } = new Bucket("s3://b", { ...env, ...profile });
  for (const token of ["first", "second"]) {
    rotate(token);
    expect(await blobs.get("tenant", "name")).toBe(token);
  }
});

test.each([
  ["deletes where there are none", {}, ["DELETE"]],
  ["refuses where there are, and hides nothing", { "x-amz-version-id": "v1" }, []],
])("with no right to list versions, erasing %s", async (_, headers, expected) => {
  const changes: string[] = [];
  const { env } = await serve(({ method = "", url = "" }, response) => {
    if (method === "DELETE") changes.push(method);
    if (url.includes("versions")) response.writeHead(403).end();
    else
      response
        .writeHead(200, headers)
        .end(`${changes.length ? "" : "<Key>tenant-74/name</Key>"}<Key>tenant-74/name2</Key>`);
  });
  const erasing = new Bucket("s3://b", { ...env, ...KEYS }).blobs.delete("t", "name");
  if (expected.length) await erasing;
  else await expect(erasing).rejects.toThrow("s3:ListBucketVersions");
  expect(changes).toEqual(expected);
});
