import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { Bucket } from "../../src/store/bucket.ts";

afterEach(() => void vi.unstubAllEnvs());

// A real server is in test/cluster. This one does what that cannot be made to.
test("a download outlasts dropped connections, an empty page and keys that are not URL-encoded", async () => {
  const more = (token: string) =>
    `<IsTruncated>true</IsTruncated><NextContinuationToken>${token}</NextContinuationToken>`;
  const pages: Record<string, string> = {
    "": `<Key>data/a+b &amp; 100%</Key>${more("+/=")}`,
    "+/=": more("last"),
    last: "<Key>data/z</Key><Key>data/../secret</Key><Key>database</Key><IsTruncated>false</IsTruncated>",
  };
  let requests = 0;
  const server = createServer((request, response) => {
    const { pathname, searchParams } = new URL(request.url ?? "", "http://bucket");
    if (++requests % 2) request.socket.destroy();
    else
      response.end(
        searchParams.size ? pages[searchParams.get("continuation-token") ?? ""] : decodeURIComponent(pathname),
      );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  vi.stubEnv("AWS_ENDPOINT_URL_S3", `http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  for (const name of ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]) vi.stubEnv(name, "unused");
  const files: Record<string, string> = {};
  for await (const { path, bytes } of new Bucket("s3://b/data/").files()) files[path] = String(bytes);
  expect(files).toEqual({ "a+b & 100%": "/b/data/a+b & 100%", z: "/b/data/z" });
});
