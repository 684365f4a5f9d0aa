import { hash } from "node:crypto";
import { existsSync, readdirSync, realpathSync } from "node:fs";
import { join, resolve } from "node:path";
import type { SessionContext } from "../index.ts";
import type { Subject } from "../policy/permission.ts";
import { createRedactor, type Redactor } from "../sandbox/egress/redaction.ts";
import { noRegistries } from "../sandbox/registries.ts";
import type { Sandbox, SandboxMode, SandboxPolicy } from "../sandbox/sandbox.ts";
import { expandHome } from "../settings/paths.ts";
import type { Traits } from "../tools/context.ts";
import { type Confinement, confinementFor, protectedPathsFor } from "./confinement.ts";
import { readOnlyReason } from "./plan.ts";
import { rootOf } from "./records.ts";
import { SandboxHandle } from "./sandbox-handle.ts";

interface CodingContextOptions {
  keep: boolean;
  /** The workspace's files may have been written by an attacker. */
  untrusted: boolean;
  /** Asked when a sandbox is made. */
  readableDirectories(ctx: SessionContext): string[];
}

const sandboxKeyOf = (mode: SandboxMode, workspace: string) => hash("sha256", `${mode} ${workspace}`).slice(0, 8);

/** Where the sandboxes of a workspace have kept their receipts. */
export function sandboxFoldersOf(workspace: string, home: string): string[] {
  const keys = (["workspace-write", "read-only", "off"] as const).map((mode) => sandboxKeyOf(mode, workspace));
  const parent = join(home, "sandboxes");
  const names = existsSync(parent) ? readdirSync(parent) : [];
  return names.filter((name) => keys.includes(name.split("-")[1] ?? "")).map((name) => join(parent, name));
}

/** What the coding tools share: one workspace, its confinement, and each session's sandbox. */
export class CodingContext {
  readonly confinement: Confinement;
  readonly workspace: string;
  readonly mode: SandboxMode;
  /** The traits of any tool that reads the workspace. */
  readonly traits: Traits;
  readonly redactor: Redactor;
  readonly #options: CodingContextOptions;
  /** A child shares its parent's sandbox only if it is confined in the same way. */
  readonly #identity: string;

  constructor(confinement: Confinement, options: CodingContextOptions) {
    this.confinement = confinement;
    this.workspace = confinement.policy.workspace;
    this.mode = confinement.policy.mode;
    this.traits = { private: true, untrusted: options.untrusted };
    this.redactor = createRedactor(confinement.secrets);
    this.#options = options;
    this.#identity = JSON.stringify([confinement.policy, confinement.fixedHosts]);
  }

  /** The session's main sandbox, even in plan mode. Its jobs run there. */
  mainHandle(ctx: SessionContext): SandboxHandle {
    return this.#handle(ctx, this.mode, this.mode !== "off");
  }

  /** The sandbox for the next call. A read-only or planning session gets a second one, with no writes or network. */
  handle(ctx: SessionContext): SandboxHandle {
    return readOnlyReason(ctx) ? this.#handle(ctx, "read-only", false, "-plan") : this.mainHandle(ctx);
  }

  sandbox(ctx: SessionContext): Promise<Sandbox> {
    return this.handle(ctx).sandbox(ctx);
  }

  /** An absolute path, from one that starts at the workspace or at `~`. */
  resolve(given: string): string {
    return resolve(this.workspace, expandHome(given));
  }

  /** A read-only sandbox that also shows the paths in `view`. `hidden` is added to the user's deny rules. */
  readOnlySandbox(ctx: SessionContext, view: Partial<SandboxPolicy>, hidden: string[]): Promise<Sandbox> {
    const suffix = `-view-${hash("sha256", JSON.stringify(view)).slice(0, 8)}`;
    const current = () => {
      const rules = this.confinement.current();
      return { ...rules, denyRead: [...rules.denyRead, ...hidden], denyWrite: [] };
    };
    const policy = () => ({ ...this.#policy(ctx, "read-only", suffix), ...view });
    const options = { ...confinementFor(ctx, this.confinement), current, policy, online: false, keep: false };
    return ctx.resource(`sandbox${suffix} ${this.#identity}`, () => new SandboxHandle(options)).sandbox(ctx);
  }

  /** A path both as given and with links resolved, so that a rule matches either. */
  async pathSubjects(given: string, access: "read" | "write", ctx: SessionContext): Promise<Subject[]> {
    const paths = new Set([this.resolve(given)]);
    // Ignore errors here. The call itself will fail, with the reason.
    const info = await (await this.sandbox(ctx)).stat(given).catch(() => undefined);
    if (info) paths.add(info.realPath);
    // Outside the sandbox, the user may approve following a link.
    if (access === "read" && existsSync(this.resolve(given))) paths.add(realpathSync.native(this.resolve(given)));
    return [...paths].map((path) => ({ kind: "path", path, root: this.workspace, access }));
  }

  #handle(ctx: SessionContext, mode: SandboxMode, online: boolean, suffix = ""): SandboxHandle {
    const { keep } = this.#options;
    const policy = () => this.#policy(ctx, mode, suffix);
    return ctx.resource(
      `sandbox${suffix} ${this.#identity}`,
      () => new SandboxHandle({ ...confinementFor(ctx, this.confinement), policy, online, keep }),
    );
  }

  #policy(ctx: SessionContext, mode: SandboxMode, suffix: string): SandboxPolicy {
    const { home, policy, registries } = confinementFor(ctx, this.confinement);
    const root = rootOf(ctx);
    // The rest of the policy is left out of the name, so that receipts outlast a change of settings.
    const key = sandboxKeyOf(policy.mode, policy.workspace);
    const own = join(home, "sandboxes", `${root.session.id}-${key}`);
    const isLocal = policy.tier?.kind !== "ssh";
    const { files, environment } = mode === "off" ? noRegistries() : registries;
    return {
      ...policy,
      mode,
      directory: own + suffix,
      protectedPaths: protectedPathsFor(ctx, policy),
      readableDirectories: this.#options.readableDirectories(ctx),
      environment: { ...environment, ...policy.environment },
      homeFiles: files,
      borrowedList: isLocal && !suffix.startsWith("-view") ? join(own, "borrowed") : undefined,
      cacheDirectory:
        isLocal && !policy.anonymous && mode === "workspace-write" ? join(home, "caches", key) : undefined,
    };
  }
}
