import type { Extension } from "../tools/extension.ts";
import { spending } from "./quotas.ts";
import { rights } from "./rights.ts";

/** Holds sessions to their callers' rights and their tenants' spend. Every process that runs them needs it. */
export const tenancy: readonly Extension[] = [rights, spending];
