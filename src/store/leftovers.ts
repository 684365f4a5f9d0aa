import type { SessionKey } from "./store.ts";

/** Under its tenant's documents: the results of a session that guardrails have yet to judge. */
export const unjudgedPrefix = ({ id }: SessionKey) => `unjudged/${id}/`;
