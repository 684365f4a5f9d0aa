import { text } from "../core/content.ts";
import { milliseconds } from "../core/duration.ts";
import { PerdureError } from "../core/errors.ts";
import { draft } from "../core/events.ts";
import { strict } from "../core/options.ts";
import { runOf } from "../runtime/run.ts";
import { listSchedules, planSchedule, removeSchedule, type Schedule } from "../runtime/schedules.ts";
import type { ToolContext } from "../tools/context.ts";
import { type Tool, workflow } from "../tools/tool.ts";

const MAX_SCHEDULES = 20;

type ScheduleInput = { action: "set" | "list" | "remove" } & Partial<
  Record<"name" | "prompt" | "after" | "at" | "cron" | "time_zone", string>
>;

/** Lets a model set, list and remove schedules that send messages to its own session. Setting one needs approval. */
export const scheduleTool: Tool = workflow({
  name: "schedule",
  description:
    "Have a prompt sent to this session later. To set one, give one of after, at and cron. A name is reused.",
  input: strict({
    type: "object",
    properties: {
      action: { type: "string", enum: ["set", "list", "remove"] },
      name: { type: "string", maxLength: 64 },
      prompt: { type: "string" },
      after: { type: "string", description: "As in 90m" },
      at: { type: "string", description: "As in 2030-01-31T09:00" },
      cron: { type: "string", description: "Five fields" },
      time_zone: { type: "string", description: "An IANA name" },
    },
    required: ["action"],
  }),
  readOnly: ({ action }) => action === "list",
  approval: ({ action }) => action === "set",
  async run(input, ctx) {
    // A delay counts from a logged time, so that repeating the step after a crash sets the same schedule.
    const now = await ctx.step("now", (step) => step.now(), { recovery: "retry" });
    return ctx.step("schedule", (step) => perform(input as ScheduleInput, now, step), { recovery: "retry" });
  },
});

async function perform(request: ScheduleInput, now: number, ctx: ToolContext): Promise<string> {
  const { action, name, prompt, after, at, cron, time_zone: timeZone } = request;
  const { services, ownership, journal } = runOf(ctx);
  const refuse = (message: string) => new PerdureError("invalid-schedule", message);
  if (ctx.parent) throw refuse("A subagent has no later turns. Tell your parent what should be scheduled.");
  // Names are shared by a tenant, and a model may touch only its own session's.
  const suffix = `-${ctx.session.id.slice(0, 12)}`;
  const own = (await listSchedules(services, ctx.session.tenant)).filter((one) => one.name.endsWith(suffix));
  const describe = ({ name, cron, timeZone, next }: Schedule) => {
    const when = next === undefined ? "finished" : `next at ${new Date(next).toISOString()}`;
    return `${name.slice(0, -suffix.length)}: ${when}${cron ? ` (${cron}, ${timeZone})` : ""}`;
  };
  if (action === "list") return own.map(describe).join("\n") || "There are none.";
  if (!name) throw refuse("Give the schedule's name.");
  if (action === "remove") {
    return (await removeSchedule(services, ctx.session.tenant, name + suffix))
      ? "Removed."
      : "There is none of that name.";
  }
  if (!prompt?.trim()) throw refuse("Give the prompt to send.");
  if (cron && cron.trim().split(/\s+/).length > 5) throw refuse("Give five fields: at most one firing a minute.");
  if (own.filter((one) => one.next !== undefined && one.name !== name + suffix).length >= MAX_SCHEDULES) {
    throw refuse(`A session can have ${MAX_SCHEDULES} schedules. Remove one first.`);
  }
  const once = after && !at ? { at: new Date(now + milliseconds(after)) } : { after, at };
  const set = await planSchedule({ ...services, ownership }, name + suffix, { ...once, cron, timeZone });
  const message = draft("message.received", { by: ctx.user, queue: true }, [
    text(`Your schedule "${name}": ${prompt}`),
  ]);
  return describe(await set(journal.row, message));
}
