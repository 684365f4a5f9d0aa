// What an interface needs in order to ask for attempts, without the agent.

export const ATTEMPTS = "attempts";
export const MAX_ATTEMPTS = 16;

export interface AttemptsInput {
  prompt: string;
  attempts: number;
  /** Without one, every attempt that finishes passes. */
  check?: string;
  /** They take turns. The session's own, by default. */
  models?: string[];
  /** A person chooses among those that pass. Otherwise the smallest change is taken. */
  ask?: boolean;
}
