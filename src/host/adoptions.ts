import type { Problem } from "../core/errors.ts";
import type { Store } from "../store/store.ts";
import { Shelf } from "./documents.ts";

/** A variable that a session's model was reached with. A key is not needed while its provider has a stored one. */
export interface Need {
  variable: string;
  /** The provider. */
  keyOf?: string;
}

/** What the store keeps of a session that the daemon runs. It holds no value of the environment but `PATH`. */
export interface Adoption {
  needs: Need[];
  path?: string;
  /** Why it cannot run. It is tried again when it is next written to, or handed an environment. */
  problem?: Problem;
}

/** By session id. */
export const adoptionsIn = ({ store }: { store: Store }) => new Shelf<Adoption>(store.documents, "daemon");
