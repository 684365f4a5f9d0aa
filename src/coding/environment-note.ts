import type { Extension, SessionContext } from "../index.ts";
import type { SandboxMode } from "../sandbox/sandbox.ts";
import type { CodingContext } from "./coding-context.ts";
import { confinementFor } from "./confinement.ts";
import { approvedHosts } from "./host-approvals.ts";

const MODES: Record<SandboxMode, string> = {
  "workspace-write":
    "only the workspace can be written, less git's config and hooks; /tmp, ~ and localhost are private and short-lived",
  "read-only": "nothing but a private, short-lived /tmp can be written",
  off: "commands run directly on the user's machine, so take care",
};

const MACOS_MODES: Record<SandboxMode, string> = {
  ...MODES,
  "workspace-write":
    "only the workspace and $TMPDIR can be written, less git's config and hooks; pip needs --use-deprecated=legacy-certs if it fails with OSStatus",
  "read-only": "nothing but a private, short-lived $TMPDIR can be written",
};

/** Returns the date, workspace and sandbox as a note, so that a change to them does not break the prompt cache. */
export const environmentNote = (coding: CodingContext): Extension => ({
  async notes(ctx) {
    await coding.mainHandle(ctx).syncWith(ctx);
    return [{ topic: "surroundings", text: describe(coding, ctx) }];
  },
  mask: ({ name }) =>
    coding.mode === "read-only" && (name === "write" || name === "edit")
      ? "The sandbox is read-only, so no file can be changed. Say what you would change."
      : undefined,
  rest: (ctx) => coding.mainHandle(ctx).syncWith(ctx),
});

function describe({ workspace, mode, confinement }: CodingContext, ctx: SessionContext): string {
  const { addedDirectories = [] } = confinementFor(ctx, confinement).policy;
  const hosts = [...new Set([...confinement.current().hosts, ...approvedHosts(ctx)])];
  const network = `${hosts.join(", ") || "no host yet"}. The user is asked about another, their own localhost ports, git push, and reads elsewhere`;
  const isSeatbelt = process.platform === "darwin" && (confinement.policy.tier?.kind ?? "seatbelt") === "seatbelt";
  const lines = [
    `Date: ${localDate(new Date(ctx.now()))}`,
    `Workspace: ${workspace}`,
    addedDirectories.length > 0 && `Also part of the workspace: ${addedDirectories.join(", ")}`,
    !confinement.policy.tier && `System: ${process.platform === "darwin" ? "macOS" : "Linux"}`,
    `Sandbox: ${mode} (${(isSeatbelt ? MACOS_MODES : MODES)[mode]})`,
    mode !== "off" && `Network: ${network}.`,
  ];
  return lines.filter(Boolean).join("\n");
}

const localDate = (date: Date) => new Date(+date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
