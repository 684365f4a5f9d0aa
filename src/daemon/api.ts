// The daemon's API. It mirrors the local host's, so a command works with either.

import type { LocalHost } from "../host/local-host.ts";
import type { HostSession } from "../host/session.ts";
import type { Build } from "./address.ts";
import type { Environment } from "./environment.ts";

export const SESSION_STREAMS = ["events", "export"] as const;

export const SESSION_CALLS = [
  ...(["exists", "status", "transcript", "recall", "result", "resume", "wake", "retry", "fork"] as const),
  ...(["send", "steer", "order", "call", "compact", "schedule", "interrupt", "signal", "remember"] as const),
  ...(["approve", "deny", "resolve", "answer", "note", "rename"] as const),
];

export const HOST_CALLS = ["list", "open", "windowOf", "mcpServers", "mcpPrompt", "declined", "decline"] as const;

export const HOST_STREAMS = ["overview"] as const;

export type SessionClient = Pick<HostSession, "name" | (typeof SESSION_CALLS | typeof SESSION_STREAMS)[number]>;

export interface HostClient extends Pick<LocalHost, (typeof HOST_CALLS | typeof HOST_STREAMS)[number]> {
  session(name: string): SessionClient;
}

/** A client's first request. */
export interface Hello {
  build: Build;
  env: Environment;
  /** Where a new session works, unless its flags say otherwise. */
  cwd: string;
}

export interface DaemonStatus extends Build {
  pid: number;
  startedAt: number;
  /** Not counting the client that asks. */
  clients: number;
  /** The sessions that are running, and those that have background jobs. */
  running: string[];
  withJobs: string[];
}

/** Each session's environment, by session id. A daemon passes these to the one that replaces it. */
export type SessionEnvironments = Record<string, { env: Environment; baseUrl?: string }>;
