import { z } from "zod";
import { PerdureError } from "../../core/errors.ts";
import type { Host } from "../../host/host.ts";
import { route } from "../route.ts";

const ShortText = z.string().max(256);
const missed = z.enum(["once", "skip"]);

const Schedule = z.object({
  name: z.string(),
  session: z.string().optional(),
  cron: z.string().optional(),
  timeZone: z.string().optional(),
  at: z.number().optional(),
  missed,
  next: z.number().optional(),
  last: z.number().optional(),
});

/** Names are shared within a tenant, so replacing or removing a schedule changes the session that it sends to. */
async function checkMayChange(host: Host, schedule: string): Promise<void> {
  const all = await host.runtime.schedules({ tenant: host.caller.tenant });
  const target = all.find(({ name }) => name === schedule.normalize())?.session;
  if (target !== undefined) await host.session(target).checked("write");
}

export const scheduleRoutes = [
  route({
    method: "GET",
    path: "/v1/schedules",
    summary: "List the tenant's schedules",
    scope: "read",
    answers: z.object({ schedules: z.array(Schedule) }),
    handle: async ({ caller: { tenant }, host }) => ({
      schedules: await host.readable(await host.runtime.schedules({ tenant })),
    }),
  }),
  route({
    method: "PUT",
    path: "/v1/sessions/:name/schedules/:schedule",
    summary: "Set or replace a schedule that sends the session a message. Give one of cron, at and after",
    scope: "write",
    body: z.strictObject({
      text: z.string(),
      cron: ShortText.optional(),
      timeZone: ShortText.optional(),
      at: ShortText.optional(),
      after: z.union([ShortText, z.number()]).optional(),
      missed: missed.optional(),
    }),
    answers: Schedule,
    async handle({ host, params, body: { text, ...timing } }) {
      await checkMayChange(host, params.schedule);
      return host.session(params.name).schedule(params.schedule, text, timing);
    },
  }),
  route({
    method: "DELETE",
    path: "/v1/schedules/:schedule",
    summary: "Remove a schedule",
    scope: "write",
    async handle({ caller: { tenant }, host, params: { schedule } }) {
      await checkMayChange(host, schedule);
      if (await host.runtime.unschedule(schedule, { tenant })) return;
      throw new PerdureError(
        "no-schedule",
        `There is no schedule named ${schedule}. They are listed at /v1/schedules.`,
      );
    },
  }),
];
