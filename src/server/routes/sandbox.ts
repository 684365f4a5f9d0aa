import { randomUUID } from "node:crypto";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import { PerdureError } from "../../core/errors.ts";
import { resultFor } from "../../host/results.ts";
import { isListed } from "../../host/rights.ts";
import { Log } from "../../runtime/log.ts";
import type { OpenOptions, Runtime } from "../../runtime/runtime.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { MAX_FILE_BYTES, type Sandbox } from "../../sandbox/sandbox.ts";
import { loadSettings, perdureHome } from "../../settings/load.ts";
import type { SessionRow } from "../../store/store.ts";
import { type Mount, route, type Services } from "../route.ts";
import { IDEMPOTENCY_KEY, keyOf } from "./idempotency.ts";
import { ResultShape } from "./shapes.ts";

export const sandboxRoutes = ({ sessions, runtime }: Services, store: OpenOptions["store"]): Mount => ({
  routes: [
    route({
      method: "POST",
      path: "/v1/sessions/:name/commands",
      summary: "Run a command in the session's sandbox, under its policy, and wait until it ends or needs a person",
      scope: "sandbox",
      headers: IDEMPOTENCY_KEY,
      body: z.strictObject({ command: z.string().min(1), timeout: z.number().positive().optional() }),
      answers: ResultShape,
      async handle({ caller, params, body, request, lasting }) {
        const key = keyOf(request) ?? randomUUID();
        await sessions.call(caller, params.name, "bash", body, key);
        const result = await resultFor(runtime, await sessions.row(caller, params.name, "sandbox"), key, lasting);
        if (result) return result;
        throw new PerdureError("closed", `The command is on disk. To learn its end, repeat it with the key ${key}.`);
      },
    }),
    route({
      method: "GET",
      path: "/v1/sessions/:name/files",
      summary: "Fetch a file of the session's workspace. A folder gives the paths of its files, one a line",
      scope: "sandbox",
      query: z.strictObject({
        path: z
          .string()
          .regex(/^[^\0]{1,4096}$/, "Give a path")
          .optional(),
      }),
      answers: "application/octet-stream",
      async handle({ caller, params, query: { path = "." } }) {
        const row = await sessions.row({ ...caller, scopes: ["read"] }, params.name);
        if (caller.tools && !isListed(caller.tools, "read")) {
          throw new PerdureError("forbidden", 'The token has no right to the tool "read". Ask for one that has.');
        }
        const hidden = typeof store === "string" ? [store] : [];
        const bytes = await withReader(runtime, row, hidden, (sandbox, top) => fetchFile(sandbox, top, path));
        // An agent wrote it, so a browser must never run it as a page of this origin.
        const headers = { "content-type": "application/octet-stream", "content-disposition": "attachment" };
        return new Response(new Uint8Array(bytes), { headers });
      },
    }),
  ],
});

/** Files are read from inside a sandbox, so no link that a command plants, however late, leads anywhere. */
async function withReader<T>(
  { store, host }: Runtime,
  row: SessionRow,
  protectedPaths: string[],
  use: (sandbox: Sandbox, workspace: string) => Promise<T>,
): Promise<T> {
  const { workspace } = row;
  if (!workspace)
    throw new PerdureError("file-not-found", `The session ${row.name} has no workspace, and so no files.`);
  const { confinementOf } = await import("../../coding/confinement.ts");
  const { createSandbox } = await import("../../sandbox/index.ts");
  const agent = await host.agents.of(row, (await new Log(store, row).load()).state);
  // Nobody can be asked here, so what needs asking is refused.
  const { deny = [], ask = [] } = agent.permissions ?? {};
  const place = { workspace, home: perdureHome(), settings: loadSettings({ workspace }).settings, protectedPaths };
  const { policy } = confinementOf({ ...place, sandbox: "read-only", permissions: { deny: [...deny, ...ask] } });
  const directory = await mkdtemp(join(tmpdir(), "perdure-files-"));
  const sandbox = createSandbox({ ...policy, directory });
  try {
    return await use(sandbox, policy.workspace);
  } finally {
    await sandbox.close();
    await rm(directory, { recursive: true, force: true });
  }
}

async function fetchFile(sandbox: Sandbox, workspace: string, path: string): Promise<Buffer> {
  const { realPath, kind, size } = await sandbox.stat(path);
  if (!isWithin(workspace, realPath)) {
    throw new PerdureError("forbidden", `${path} lies outside the workspace. Give a path inside it.`);
  }
  if (kind === "directory") {
    const listing = ["--files", "--hidden", "--sort=path", "--glob=!.git", "--", realPath];
    const { stdout } = await sandbox.ripgrep(listing, { maxBytes: MAX_FILE_BYTES });
    return Buffer.from(`\n${stdout}`.replaceAll(`\n${workspace}/`, "\n").slice(1));
  }
  if (size <= MAX_FILE_BYTES) return (await sandbox.read(realPath)).data;
  throw new PerdureError("too-large", `${path} is over ${MAX_FILE_BYTES} bytes. Split it with a command first.`);
}
