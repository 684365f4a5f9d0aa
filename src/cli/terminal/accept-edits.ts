import type { SessionClient } from "../../daemon/api.ts";
import { GRANTS } from "../../policy/permission.ts";

/** The rules that "Accept all edits" grants. They cover only the workspace, and deny rules still win. */
const EDITS = ["edit(./**)", "write(./**)"];

export const acceptsEdits = (grants: unknown) => Array.isArray(grants) && EDITS.every((rule) => grants.includes(rule));

export async function acceptEdits(session: SessionClient, on: boolean): Promise<void> {
  const others = ((await session.recall<string[]>(GRANTS)) ?? []).filter((rule) => !EDITS.includes(rule));
  await session.remember(GRANTS, on ? [...others, ...EDITS] : others);
}
