import type { Problem } from "../core/errors.ts";
import type { Store } from "../store/store.ts";
import { JsonDocuments } from "./documents.ts";

/** An environment variable that a session's model needs. A key is not needed while its provider has a stored one. */
export interface RequiredVariable {
  variable: string;
  /** The provider, if the variable is its API key. */
  keyOf?: string;
}

/** What the store keeps about a session that the daemon runs. It holds no environment value except `PATH`. */
export interface Adoption {
  needs: RequiredVariable[];
  path?: string;
  /** Why it cannot run. It is tried again when it is next written to, or handed an environment. */
  problem?: Problem;
}

/** By session id. */
export const adoptionsIn = ({ store }: { store: Store }) => new JsonDocuments<Adoption>(store.documents, "daemon");
