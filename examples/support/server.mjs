import { mkdirSync, readFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { build } from "esbuild";
import { createServer } from "perdure/server";
import { supportAgent } from "./agent.mjs";
import { typist } from "./script.mjs";
import { bank, CUSTOMERS } from "./shop.mjs";

const here = (name) => fileURLToPath(new URL(name, import.meta.url));
const { values: flags } = parseArgs({
  options: {
    model: { type: "string" },
    port: { type: "string", default: "3000" },
    pace: { type: "string", default: "120" },
    latency: { type: "string", default: "3000" },
    data: { type: "string", default: here(".data") },
  },
});
mkdirSync(flags.data, { recursive: true });

const payments = bank(join(flags.data, "refunds.jsonl"), Number(flags.latency));
const perdure = await createServer({
  store: join(flags.data, "agents.db"),
  agents: [supportAgent(flags.model ?? typist(Number(flags.pace)), payments)],
  // This believes whatever name the page gives. A real app checks its own session cookie here.
  authenticate({ headers }) {
    const user = headers.get("x-demo-user");
    if (user === "staff") return { tenant: "shop", user, scopes: ["read", "approve"] };
    // With no scopes, a caller is a customer.
    if (Object.hasOwn(CUSTOMERS, user)) return { tenant: "shop", user, context: { customer: user } };
  },
});

const { outputFiles } = await build({ entryPoints: [here("page.jsx")], bundle: true, jsx: "automatic", write: false });
const files = {
  "/": ["text/html; charset=utf-8", readFileSync(here("index.html"))],
  "/page.js": ["text/javascript", outputFiles[0].contents],
};

const http = createHttpServer((request, response) => {
  if (request.url.startsWith("/v1/")) return perdure.listener(request, response);
  const [type = "text/plain", body] = files[request.url.split("?")[0]] ?? [];
  response.writeHead(body ? 200 : 404, { "content-type": type }).end(body);
});
http.on("error", ({ message }) => {
  console.error(`${message}. Choose another port with --port.`);
  process.exit(2);
});
http.listen(Number(flags.port), "127.0.0.1", () => {
  console.log(`The support desk is at http://127.0.0.1:${http.address().port}/`);
  console.log(`At any moment, try: kill -9 ${process.pid}. Then start it again, and leave the pages open.`);
});
