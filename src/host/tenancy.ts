import type { Extension } from "../tools/extension.ts";
import { spending } from "./quotas.ts";
import { rights } from "./rights.ts";

/** Enforces callers' rights and tenants' spending quotas. Every process that runs their sessions needs it. */
export const tenancy: readonly Extension[] = [rights, spending];
