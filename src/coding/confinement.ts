// Turns options and settings into the configuration of the sandbox and its proxy.

import { realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, resolve } from "node:path";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import { PerdureError, type Permissions, type SessionContext } from "../index.ts";
import { parseRule } from "../policy/permission.ts";
import type { Credential } from "../sandbox/egress/credentials.ts";
import { secretsOf } from "../sandbox/egress/redaction.ts";
import { isWithin } from "../sandbox/protocol/file-rules.ts";
import { noRegistries, type Registries, registriesOf } from "../sandbox/registries.ts";
import type { SandboxPolicy } from "../sandbox/sandbox.ts";
import { storedKeys } from "../settings/keys.ts";
import { isLoadedFromFiles, liveSettings } from "../settings/live.ts";
import type { Settings } from "../settings/settings.ts";
import { settingsForTenants } from "../settings/tenants.ts";
import { expandVariables } from "../settings/variables.ts";
import type { CodingOptions } from "./options.ts";
import { PLAIN_WORD, secretsIn, secretsInSettings } from "./secrets.ts";

/** The access that the settings grant to a sandbox. */
type GrantedAccess = Pick<SandboxPolicy, "addedDirectories" | "environment"> & { credentials: readonly Credential[] };

export interface Confinement {
  home: string;
  policy: Omit<SandboxPolicy, "directory" | "egress">;
  permissions: Permissions;
  /** The allowed hosts of fixed settings. Those from files are left out, or saving one would rebuild the sandbox. */
  fixedHosts?: readonly string[];
  /** The rules for files and the hosts as they are now, since the user may save new ones at any time. */
  current(): { denyRead: string[]; denyWrite: string[]; hosts: readonly string[]; allowRules: readonly string[] };
  credentials: readonly Credential[];
  /** The user's package registries. A credential in the settings replaces a registry's token for the same host. */
  registries: Registries;
  /** The access that a tenant's session gets instead of the operator's. */
  forTenants: GrantedAccess;
  /** Values to redact from every result. */
  secrets: string[];
}

/** Update checks and telemetry would each prompt the user about a new host. */
const NO_TELEMETRY = { npm_config_update_notifier: "false", PIP_DISABLE_PIP_VERSION_CHECK: "1", DO_NOT_TRACK: "1" };

type ConfinementOptions = CodingOptions & {
  workspace: string;
  home: string;
  settings: Settings;
  permissions: Permissions;
};

export function confinementOf(given: ConfinementOptions): Confinement {
  const { workspace, home, settings, permissions } = given;
  const { mode = "workspace-write", tier, network, limits = {} } = settings.sandbox ?? {};
  const locate = (path: string) => (tier?.kind === "ssh" ? resolve(path) : realDirectory(path));
  function accessOf({ sandbox: { addDirs = [], credentials = [], env = {} } = {} }: Settings): GrantedAccess {
    const variables = Object.entries(env).map(([name, value]) => [name, expandVariables(value, `sandbox.env.${name}`)]);
    return {
      addedDirectories: [...addDirs, ...(given.addDirs ?? [])].map(locate),
      environment: { ...NO_TELEMETRY, ...Object.fromEntries(variables) },
      credentials: credentials.map((one) => ({ ...one, value: expandVariables(one.value, "sandbox.credentials") })),
    };
  }
  const { credentials, addedDirectories, environment } = accessOf(settings);
  // Settings from files are the operator's own, so tenants do not get their access. A program's apply to all.
  const forTenants = accessOf(isLoadedFromFiles(settings) ? settingsForTenants(settings) : settings);
  const store = settings.store && isAbsolute(settings.store) ? [settings.store] : [];
  const policy = {
    mode: given.sandbox ?? mode,
    workspace: locate(workspace),
    addedDirectories,
    denyRead: deniedPaths(permissions, ["read"]),
    denyWrite: deniedPaths(permissions, ["write", "edit"]),
    protectedPaths: [home, ...store, ...(given.protectedPaths ?? [])].map((path) => resolve(path)),
    limits: {
      memoryBytes: limits.memory,
      processes: limits.processes,
      cpuSeconds: limits.cpu && Math.ceil(limits.cpu / 1000),
      diskBytes: limits.disk,
    },
    tier,
    environment,
  };
  const registries = registriesOf(homedir(), process.env);
  const found = secretsOf(registries.tokens).filter((secret) => !PLAIN_WORD.test(secret));
  const isListed = (host: string) => credentials.some((one) => [host, host.replace(/:443$/, "")].includes(one.host));
  registries.tokens = registries.tokens.filter(({ host }) => !isListed(host));
  const secrets = [
    ...secretsOf(credentials),
    ...found,
    ...secretsIn(process.env),
    ...storedKeys(home),
    ...secretsInSettings(settings, process.env),
  ];
  const live = liveSettings(settings);
  const current = () => ({
    denyRead: deniedPaths(permissions, ["read"]),
    denyWrite: deniedPaths(permissions, ["write", "edit"]),
    hosts: live.current().sandbox?.network?.allow ?? [],
    allowRules: permissions.allow ?? [],
  });
  return {
    home,
    policy,
    permissions,
    current,
    fixedHosts: isLoadedFromFiles(settings) ? undefined : (network?.allow ?? []),
    credentials,
    registries,
    forTenants,
    secrets,
  };
}

/** The confinement for one session, since one agent may serve both the operator and tenants. */
export function confinementFor(ctx: SessionContext, confinement: Confinement): Confinement {
  if (ctx.session.tenant === DEFAULT_TENANT) return confinement;
  const { credentials, environment, addedDirectories: given } = confinement.forTenants;
  // An agent in a copy of the workspace has none.
  const addedDirectories = confinement.policy.addedDirectories?.filter((path) => given?.includes(path));
  return {
    ...confinement,
    credentials,
    registries: noRegistries(),
    policy: { ...confinement.policy, addedDirectories, environment, anonymous: true },
  };
}

/** Adds the store's file, which only a session knows: an agent is built before its store is opened. */
export function protectedPathsFor(
  { storeFile }: SessionContext,
  { protectedPaths = [] }: Confinement["policy"],
): string[] {
  const isCovered = !storeFile || protectedPaths.some((path) => isWithin(path, storeFile));
  return isCovered ? [...protectedPaths] : [...protectedPaths, storeFile];
}

function deniedPaths({ deny = [] }: Permissions, tools: string[]): string[] {
  return deny.map(parseRule).flatMap(({ tool, pattern }) => (pattern && tools.includes(tool) ? [pattern] : []));
}

function realDirectory(path: string): string {
  if (statSync(path, { throwIfNoEntry: false })?.isDirectory()) return realpathSync.native(path);
  throw new PerdureError("invalid-workspace", `${resolve(path)} is not a directory. Make it, or name another.`);
}
