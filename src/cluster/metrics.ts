import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { messageOf, PerdureError } from "../core/errors.ts";
import { Metrics } from "../runtime/metrics.ts";
import type { Database } from "../store/postgres/database.ts";

const COUNT_SESSIONS = `
  SELECT count(*) FILTER (WHERE state = 'waiting') AS waiting,
         count(*) FILTER (WHERE wake_at <= $1 AND owners.id IS NULL) AS due
  FROM perdure.sessions LEFT JOIN perdure.owners ON owners.id = owner AND expires_at > now()
  WHERE parent IS NULL AND (state = 'waiting' OR wake_at <= $1)`;

export const workerMetrics = (database: Database) =>
  new Metrics(async () => {
    const [fleet = {}] = await database.send<Record<string, number>>({
      sql: COUNT_SESSIONS,
      values: [Date.now()],
      retryFor: 0,
    });
    return fleet;
  });

/** Answers each path with its function's result, or with 503 and the error's message. */
export async function serveProbes(
  { port, host }: { port: number; host: string },
  paths: Map<string, () => Promise<string>>,
): Promise<Server> {
  const server = createServer(async ({ url = "" }, response) => {
    const answer = (status: number, text: string) =>
      void response.writeHead(status, { "content-type": "text/plain; version=0.0.4" }).end(text);
    const probe = paths.get(url);
    if (!probe) return answer(404, `Ask for one of: ${[...paths.keys()].join(" ")}\n`);
    await probe().then(
      (text) => answer(200, text),
      (error) => answer(503, `${messageOf(error)}\n`),
    );
  });
  await once(server.listen(port, host), "listening").catch((error) => {
    const cause = error.code === "EADDRINUSE" ? "another program has that port" : messageOf(error);
    throw new PerdureError(
      "invalid-address",
      `Cannot listen on ${host}:${port}: ${cause}. Choose another with --port.`,
    );
  });
  return server;
}
