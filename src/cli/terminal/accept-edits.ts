import type { SessionClient } from "../../daemon/api.ts";
import { GRANTS } from "../../tools/permission.ts";

/** "Accept all edits" is this grant. It covers the workspace alone, and no deny rule. */
const EDITS = ["edit(./**)", "write(./**)"];

export const acceptsEdits = (grants: unknown) => Array.isArray(grants) && EDITS.every((rule) => grants.includes(rule));

export async function acceptEdits(session: SessionClient, on: boolean): Promise<void> {
  const others = ((await session.recall<string[]>(GRANTS)) ?? []).filter((rule) => !EDITS.includes(rule));
  await session.remember(GRANTS, on ? [...others, ...EDITS] : others);
}
