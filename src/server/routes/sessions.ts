import { z } from "zod";
import { route } from "../route.ts";
import { User } from "../tokens.ts";
import { StatusShape } from "./shapes.ts";

const ShortText = z.string().max(4096);
/** Several of these must fit in a URL. */
const Filter = z.string().max(256).optional();

/** A time with its offset, or a day in UTC, which stands for the time `intoDay` after its start. */
const Time = (intoDay: number) =>
  z
    .union([z.iso.date(), z.iso.datetime({ offset: true })], "expected a day as in 2026-01-31, or an ISO 8601 time")
    .transform((text) => Math.max(0, Date.parse(text) + (text.includes("T") ? 0 : intoDay)))
    .optional();

export const sessionFilters = {
  cursor: Filter,
  agent: Filter,
  search: Filter.describe("Part of the name or title"),
  said: Filter.describe("Part of a message or reply"),
  failed: z.stringbool().optional().describe("The last run ended in an error or at a limit"),
  stuck: z.stringbool().optional().describe("Overdue, stopped by an error, or with an unknown outcome"),
  since: Time(0).describe("Last updated on or after this day (UTC) or time"),
  until: Time(86_399_999).describe("Last updated on or before this day (UTC) or time"),
};

/** Strict wherever it is used, so that a field such as `sandbox` is refused by name and not ignored. */
export const createOptions = {
  agent: ShortText.optional(),
  workspace: ShortText.optional(),
  readOnly: z.boolean().optional(),
  owner: User.optional(),
};

const Deletion = z
  .object({ deleted: z.array(z.string()), kept: z.array(z.looseObject({ kind: z.string(), message: z.string() })) })
  .meta({ id: "Deletion" });

export const sessionRoutes = [
  route({
    method: "GET",
    path: "/v1/sessions",
    summary: "List sessions, latest first",
    scope: "read",
    endUsers: true,
    query: z.strictObject({
      limit: z.coerce.number().int().min(1).max(200).optional(),
      state: z.enum(["idle", "waiting", "suspended"]).optional(),
      ...sessionFilters,
      owner: Filter,
      archived: z.stringbool().optional(),
    }),
    answers: z.object({ sessions: z.array(StatusShape), next: z.string().optional() }),
    handle: ({ host, query }) => host.list(query),
  }),
  route({
    method: "GET",
    path: "/v1/sessions/:name",
    summary: "Show a session's state, and what it waits for",
    scope: "read",
    endUsers: true,
    answers: StatusShape,
    handle: ({ host, params }) => host.session(params.name).status(),
  }),
  route({
    method: "PUT",
    path: "/v1/sessions/:name",
    summary: "Create a session, unless it exists",
    scope: "write",
    endUsers: true,
    body: z.strictObject(createOptions),
    answers: z.object({ session: z.string() }),
    async handle({ host, params, body }) {
      const session = host.session(params.name);
      await session.create(body);
      return { session: (await session.row("write")).name };
    },
  }),
  route({
    method: "DELETE",
    path: "/v1/sessions/:name",
    summary: "Delete a session with all its data, and list what could not be removed",
    scope: "write",
    endUsers: true,
    answers: Deletion,
    handle: ({ host, params }) => host.session(params.name).delete(),
  }),
  route({
    method: "DELETE",
    path: "/v1/users/:user",
    summary: "Delete a user's sessions, memory, schedules and tokens, and list what could not be removed",
    scope: "write",
    endUsers: true,
    answers: Deletion,
    handle: ({ host, params }) => host.deleteUser(params.user),
  }),
  route({
    method: "POST",
    path: "/v1/sessions/:name/fork",
    summary: "Copy a session, or its first steps, under a new name",
    scope: "write",
    body: z.strictObject({ name: ShortText, step: z.int().nonnegative().optional() }),
    status: 201,
    answers: z.object({ session: z.string() }),
    async handle({ host, params, body }) {
      await host.session(params.name).fork(body.name, { step: body.step });
      return { session: host.session(body.name).name };
    },
  }),
  route({
    method: "POST",
    path: "/v1/sessions/:name/archive",
    summary: "Leave a session out of lists, or bring it back",
    scope: "write",
    endUsers: true,
    body: z.strictObject({ archived: z.boolean().default(true) }),
    handle: ({ host, params, body }) => host.session(params.name).archive(body.archived),
  }),
];
