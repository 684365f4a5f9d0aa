import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { scriptedModel } from "../../src/testing/index.ts";
import { call, project, service } from "./project.ts";

async function site(answer: RequestListener): Promise<string> {
  const server = createServer(answer);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

const fetching = (url: string) => call("web_fetch", { url });
const allowing = (...allow: string[]) => ({ settings: { sandbox: { network: { allow } } } });

test("a page comes as Markdown, a long one in pages, and a failure with its cause", async () => {
  const pages: Record<string, string | Buffer> = {
    "/a/b": `<title>T</title><nav>menu</nav><script>track()</script><h1>max_size</h1><a href="../c">next</a>
      <pre>if a:\n  b</pre><table><tr><td></td><td>2</td></tr></table>`,
    "/old": Buffer.from('<meta charset="windows-1252"><p>\x93caf\xE9\x94 \x805', "latin1"),
    "/long": `<p>${"word ".repeat(9000)}finis`,
    "/binary": Buffer.alloc(9),
    "/huge": Buffer.alloc(11 * 1024 * 1024, "a"),
  };
  const host = await site(({ url = "" }, response) =>
    response.writeHead(pages[url] ? 200 : 404, { "content-type": "text/html" }).end(pages[url]),
  );
  const p = await project(allowing(host));
  const urls = [...Object.keys(pages), "/gone"].map((path) => `http://${host}${path}`);
  const [page, old, long = "", ...failures] = await p.texts(...[...urls, "file:///etc/hosts"].map(fetching));
  expect(page).toBe(`Title: T\n\n# max_size\n\n[next](http://${host}/c)\n\n\`\`\`\nif a:\n  b\n\`\`\`\n\n|  | 2 |`);
  expect(old).toBe("“café” €5");
  expect(failures).toEqual([/not text/, /10 MB/, /HTTP 404/, /http or https/].map((one) => expect.stringMatching(one)));
  const [, path, offset] = /More is in (\S+) from offset (\d+)/.exec(long) ?? [];
  const [rest = ""] = await p.texts(call("read", { path, offset: Number(offset) }));
  expect(rest).toMatch(/finis$/);
  expect(`${long}${rest}`.match(/word/g)).toHaveLength(9000);
});

test("a page's links start at its base, and its code keeps the lines that tags end", async () => {
  const html = '<head><base href="/v2/"></head><a href="c">next</a><pre><b>if a:<br></b><b>  b<br></b></pre>';
  const host = await site((_, response) => response.writeHead(200, { "content-type": "text/html" }).end(html));
  const p = await project(allowing(host));
  expect(await p.texts(fetching(`http://${host}/a/b`))).toEqual([
    `[next](http://${host}/v2/c)\n\n\`\`\`\nif a:\n  b\n\`\`\``,
  ]);
});

test("a redirect to a host that is not allowed is asked about, and the page taints the session", async () => {
  const other = await service();
  const there = other.host.replace("127.0.0.1", "docs.localhost");
  const host = await site((_, response) => response.writeHead(302, { location: `http://${there}/x` }).end());
  const p = await project(allowing(host));
  const { waiting } = await p.run(fetching(`http://${host}/`), fetching(`http://${host}/`));
  expect(waiting).toMatchObject([{ tool: "allow_hosts", input: { hosts: [there] } }]);
  expect(other.hits).toEqual([]);
  await p.session.approve();
  await p.session.resume();
  expect((await p.results()).at(-1)?.text).toBe(`[Redirected to http://${there}/x ]\nhello`);
  expect(await p.session.recall("taint")).toMatchObject({ untrusted: "docs.localhost" });
});

test("a search runs at the provider, sees only the query, and taints the session", async () => {
  const prompts: { hosted: unknown; tools: number }[] = [];
  const main = scriptedModel(({ step }) =>
    step ? { text: "Done." } : { calls: [call("web_search", { query: "q" })] },
  );
  const searcher = scriptedModel(() => ({ text: "Version 7 is out." }));
  const reply: typeof main.reply = (prompt, context) => {
    const hosted = prompt.setup.options.hostedTools;
    prompts.push({ hosted, tools: prompt.setup.tools.length });
    return (hosted ? searcher : main).reply(prompt, context);
  };
  const p = await project({ model: { ...main, id: "anthropic/scripted", reply } });
  expect(await p.texts()).toEqual([expect.stringContaining("Version 7")]);
  expect(prompts.filter(({ hosted }) => hosted)).toEqual([{ hosted: ["web_search"], tools: 0 }]);
  expect(await p.session.recall("taint")).toMatchObject({ untrusted: "web_search" });
});
