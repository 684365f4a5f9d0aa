import { z } from "zod";

const Plan = z.array(z.object({ text: z.string(), status: z.enum(["pending", "in_progress", "done"]) }));

/** The list of steps that JSON-RPC and ACP clients show as the agent's plan. */
export const planIn = (record: { namespace: string; value: unknown }) =>
  record.namespace === "todos" ? Plan.safeParse(record.value).data : undefined;
