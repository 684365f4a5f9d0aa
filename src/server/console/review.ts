// The console's routes for reviewing what a session did: its changes to files, and its workflows.

import { z } from "zod";
import { NODE_STATES, workflowLevel } from "../../observe/workflow-tree.ts";
import { route, withRequestSignal } from "../route.ts";

/** It brings the coding agent's history with it, which most servers never need. */
const changes = () => import("../../host/changes.ts");

const Seq = z.coerce.number().int().positive();
const Paths = z.array(z.string().max(4096));
const Undo = z.strictObject({
  action: z.enum(["undo", "redo", "compensate"]).optional(),
  before: z.int().positive().optional(),
  only: Paths.min(1).optional(),
  keep: Paths.optional(),
});

export const reviewRoutes = [
  route({
    method: "GET",
    path: "/v1/console/sessions/:name/changes",
    summary: "For the console: list the files that a session, or its turn with this seq, has changed",
    scope: "read",
    query: z.strictObject({ turn: Seq.optional() }),
    handle: async ({ host, params, query }) => (await changes()).changesOf(host, params.name, query.turn),
  }),
  route({
    method: "GET",
    path: "/v1/console/sessions/:name/changes/:version",
    summary: "For the console: show the changed lines of the listed file that has this version",
    scope: "read",
    query: z.strictObject({ turn: Seq.optional() }),
    handle: async ({ host, params, query }) => (await changes()).hunksIn(host, params.name, params.version, query.turn),
  }),
  route({
    method: "POST",
    path: "/v1/console/sessions/:name/undo-preview",
    summary: "For the console: show what an undo would do to the files, and change nothing",
    scope: "read",
    body: Undo,
    handle: async ({ host, params, body }) => (await changes()).previewUndoOf(host, params.name, body),
  }),
  route({
    method: "POST",
    path: "/v1/console/sessions/:name/undo",
    summary: 'For the console: take back turns or files, as the undo command does. It needs "write" too',
    scope: "sandbox",
    body: Undo.extend({ seen: z.string().max(64).optional() }),
    handle: ({ host, params, body, requestSignal }) =>
      withRequestSignal(requestSignal, async (signal) =>
        (await changes()).undoIn(host, params.name, { ...body, signal }),
      ),
  }),
  route({
    method: "GET",
    path: "/v1/console/sessions/:name/workflow",
    summary: "For the console: show one level of a workflow's steps, maps and items",
    scope: "read",
    query: z.strictObject({
      node: z.string().max(256).optional(),
      state: z.enum(NODE_STATES).optional(),
      page: Seq.optional(),
    }),
    handle: ({ host, params, query }) => workflowLevel(host.session(params.name).events(), query),
  }),
];
