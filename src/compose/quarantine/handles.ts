import { PerdureError } from "../../core/errors.ts";
import { seqOf } from "../../core/events.ts";
import { runOf } from "../../runtime/run.ts";
import { type Content, content, type SessionContext } from "../../tools/context.ts";

/** A call whose result went into a value. `input` is as the planning model wrote it, with handles left in. */
export interface ValueSource {
  tool: string;
  input: unknown;
}

/** A value that the planning model may not read. */
export interface QuarantinedValue {
  value: unknown;
  sources: ValueSource[];
}

const DETAIL = "quarantined";
/** A handle is the id of the call that made the value, with an optional path: `{{c12}}`, `{{c12.people.0}}`. */
const HANDLE = /\{\{(c\d{1,15})((?:\.[^.{}\s]+)*)\}\}/g;
const ONLY_HANDLE = new RegExp(`^${HANDLE.source}$`);

export const handleOf = (callId: string) => `{{${callId}}}`;

/** The value is stored in a detail part, which models never see, so it needs no storage beyond the log. */
export const quarantinedResult = (text: string, held: QuarantinedValue): Content =>
  content({ type: "text", text }, { type: "detail", kind: DETAIL, value: held });

export const distinct = (sources: ValueSource[]) => [
  ...new Map(sources.map((one) => [JSON.stringify(one), one])).values(),
];

/** Puts values in place of the handles in an input. `sources` has an entry for each argument that held any. */
export async function resolveHandles(input: Record<string, unknown>, ctx: SessionContext) {
  const values = await load(new Set(idsIn(input)), ctx);
  const sources: Record<string, ValueSource[]> = Object.fromEntries(
    Object.entries(input)
      .map(
        ([name, argument]) => [name, distinct(idsIn(argument).flatMap((id) => values.get(id)?.sources ?? []))] as const,
      )
      .filter(([, sources]) => sources.length),
  );
  const resolved = Object.entries(input).map(([name, argument]) => [name, fill(argument, values)] as const);
  return { input: Object.fromEntries(resolved), sources };
}

function idsIn(value: unknown): string[] {
  if (typeof value === "string") return Array.from(value.matchAll(HANDLE), ([, id = ""]) => id);
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(idsIn) : [];
}

async function load(ids: ReadonlySet<string>, ctx: SessionContext): Promise<Map<string, QuarantinedValue>> {
  const values = new Map<string, QuarantinedValue>();
  if (!ids.size) return values;
  for (const event of await ctx.events(Math.min(...Array.from(ids, seqOf)))) {
    if (event.type !== "call.finished" || !ids.has(event.data.call)) continue;
    for (const part of await runOf(ctx).journal.content(event.seq)) {
      if (part.type === "detail" && part.kind === DETAIL) values.set(event.data.call, part.value as QuarantinedValue);
    }
  }
  return values;
}

/** One pass, so a handle that is planted inside a value stays text. */
function fill(value: unknown, values: ReadonlyMap<string, QuarantinedValue>): unknown {
  if (Array.isArray(value)) return value.map((item) => fill(item, values));
  if (typeof value === "object" && value !== null) {
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, fill(item, values)]));
  }
  if (typeof value !== "string") return value;
  const [, id, path = ""] = ONLY_HANDLE.exec(value) ?? [];
  if (id) return valueAt(id, path, values);
  return value.replace(HANDLE, (_, id: string, path: string) => {
    const found = valueAt(id, path, values);
    return typeof found === "string" ? found : JSON.stringify(found);
  });
}

function valueAt(id: string, path: string, values: ReadonlyMap<string, QuarantinedValue>): unknown {
  const refuse = (problem: string) => new PerdureError("unknown-handle", `${handleOf(id)} ${problem}.`);
  let value = values.get(id)?.value;
  if (!values.has(id)) throw refuse("is not a handle of this session. Copy one from an earlier result");
  for (const name of path.split(".").slice(1)) {
    if (typeof value !== "object" || value === null || !Object.hasOwn(value, name)) {
      throw refuse(`has no ${path.slice(1)}. Use extract to get a value of a shape that you choose`);
    }
    value = (value as Record<string, unknown>)[name];
  }
  return value;
}
