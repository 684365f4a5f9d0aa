import { randomUUID } from "node:crypto";
import { z } from "zod";
import { codeOf, PerdureError } from "../../core/errors.ts";
import { workspaceFile } from "../../host/files.ts";
import { isListed } from "../../host/rights.ts";
import { route, withRequestSignal } from "../route.ts";
import { IDEMPOTENCY_KEY, idempotencyKeyOf } from "./idempotency.ts";
import { ResultShape } from "./shapes.ts";

export const sandboxRoutes = [
  route({
    method: "POST",
    path: "/v1/sessions/:name/commands",
    summary: "Run a command in the session's sandbox, under its policy, and wait until it ends or needs a person",
    scope: "sandbox",
    headers: IDEMPOTENCY_KEY,
    body: z.strictObject({ command: z.string().min(1), timeout: z.number().positive().optional() }),
    answers: ResultShape,
    handle({ host, params, body, request, requestSignal }) {
      const id = idempotencyKeyOf(request) ?? randomUUID();
      return withRequestSignal(requestSignal, (signal) =>
        host.session(params.name).call("bash", body, { id, signal }),
      ).catch((error) => {
        if (codeOf(error) !== "closed") throw error;
        throw new PerdureError("closed", `The command is on disk. To learn its end, repeat it with the key ${id}.`);
      });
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
    async handle({ caller, host, params, query: { path = "." } }) {
      const row = await host.session(params.name).checked("sandbox");
      if (caller.tools && !isListed(caller.tools, "read")) {
        throw new PerdureError("forbidden", 'The token has no right to the tool "read". Ask for one that has.');
      }
      const bytes = await workspaceFile(host.runtime, row, path);
      // An agent wrote it, so a browser must never run it as a page of this origin.
      const headers = { "content-type": "application/octet-stream", "content-disposition": "attachment" };
      return new Response(new Uint8Array(bytes), { headers });
    },
  }),
];
