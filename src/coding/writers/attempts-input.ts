// What an interface needs in order to ask for attempts, without the agent.

export const ATTEMPTS = "attempts";
export const MAX_ATTEMPTS = 16;

export interface AttemptsInput {
  prompt: string;
  attempts: number;
  /** Without one, every attempt that finishes passes. */
  check?: string;
  /** Assigned to the attempts in rotation. The session's own model by default. */
  models?: string[];
  /** The user chooses among those that pass. Otherwise the smallest change is taken. */
  ask?: boolean;
}
