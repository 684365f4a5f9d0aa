import { hash, randomBytes, timingSafeEqual } from "node:crypto";
import { z } from "zod";
import { milliseconds } from "../core/duration.ts";
import { PerdureError } from "../core/errors.ts";
import { type Caller, isOperator, requireScope, SCOPES } from "../host/caller.ts";
import { JsonDocuments } from "../host/documents.ts";
import { isListed } from "../host/rights.ts";
import type { Store } from "../index.ts";
import { check } from "./body.ts";

export const Tenant = z.string().regex(/^\w[\w.@:-]{0,127}$/, 'Use 1 to 128 letters, digits and "_.@:-"');
// biome-ignore lint/suspicious/noControlCharactersInRegex: the OpenAPI document has it, and not all tools know \p{Cc}.
export const User = z.string().regex(/^[^\x00-\x1f\x7f-\x9f]{1,256}$/u, "Use 1 to 256 printable characters");
export const Tools = z.array(z.string().regex(/^(?:[\w.-]{1,128}\*?|\*)$/, 'Name a tool, or end in "*"')).max(200);

export const TokenRequest = z.strictObject({
  tenant: Tenant.optional(),
  user: User.optional(),
  scopes: z.array(z.enum(SCOPES)).min(1).default(["read", "write", "approve"]),
  tools: Tools.optional(),
  expiresIn: z.union([z.number(), z.string().max(40)]).default("30d"),
});

/** A token's details, without its secret. */
export interface TokenInfo extends Caller {
  id: string;
  expires: number;
  /** The id of the token that made it. It is revoked with that one. */
  madeBy?: string;
}

const TOKEN = /^pdt_([0-9a-f]{16})_[\w-]{43}$/;
const MAX_LIFE = 10 * 365 * 86_400_000;

const digest = (secret: string) => hash("sha256", secret, "buffer");

/** A constant-time comparison. */
export const isSameSecret = (one: string, other: string) => timingSafeEqual(digest(one), digest(other));

/** Tokens that the server issues. Each is random enough that a plain hash is all that needs keeping. */
export class Tokens {
  readonly #stored: JsonDocuments<TokenInfo & { hash: string }>;

  constructor(documents: Store["documents"]) {
    this.#stored = new JsonDocuments(documents, "token");
  }

  /** The token is given this once. Nobody but the operator can give out more than they have. */
  async create(maker: Caller & { id?: string }, request: z.input<typeof TokenRequest>) {
    requireScope(maker, "admin");
    const asked = await check(TokenRequest, request, "The token");
    const { tenant = maker.tenant, user, scopes, tools = maker.tools, expiresIn } = asked;
    if (scopes.includes("chat") && user === undefined)
      throw new PerdureError("invalid-request", 'A token with the scope "chat" is for one end user. Name the user.');
    const life = Math.min(milliseconds(expiresIn), MAX_LIFE);
    const expires = Math.min(Date.now() + life, maker.expires ?? Number.POSITIVE_INFINITY);
    const info = { id: randomBytes(8).toString("hex"), tenant, user, scopes, tools, expires, madeBy: maker.id };
    if (!isOperator(maker)) refuseWider(info, maker);
    const token = `pdt_${info.id}_${randomBytes(32).toString("base64url")}`;
    await this.#stored.swap(info.id, undefined, { ...info, hash: hash("sha256", token) });
    return { token, ...info };
  }

  /** The tokens of the caller's tenant, or for the operator, of all. */
  async list(caller: Caller): Promise<TokenInfo[]> {
    requireScope(caller, "admin");
    const all = (await this.#stored.entries()).map(([, { hash: _, ...info }]) => info);
    return all.filter(({ tenant }) => isOperator(caller) || tenant === caller.tenant);
  }

  /** Revokes a token, with all that were made from it. */
  async revoke(caller: Caller, id: string): Promise<void> {
    if (!(await this.list(caller)).some((info) => info.id === id)) {
      throw new PerdureError("no-token", `There is no token with the id ${id}. To see the ids, list the tokens.`);
    }
    await this.#stored.update(id, () => undefined);
    for (const [made, { madeBy }] of await this.#stored.entries()) if (madeBy === id) await this.revoke(caller, made);
  }

  async verify(token: string): Promise<TokenInfo | undefined> {
    const id = TOKEN.exec(token)?.[1];
    const stored = id && (await this.#stored.get(id));
    if (!stored || stored.expires <= Date.now()) return undefined;
    const { hash: kept, ...info } = stored;
    if (!isSameSecret(kept, hash("sha256", token))) return undefined;
    // A crash may have cut a revocation short.
    for (let maker = info.madeBy; maker; ) {
      const above = await this.#stored.get(maker);
      if (!above) return undefined;
      maker = above.madeBy;
    }
    return info;
  }
}

function refuseWider({ tenant, scopes, tools }: Caller, maker: Caller): void {
  // An end user does to their own sessions what these three do to all.
  const needed = scopes.flatMap((scope) => (scope === "chat" ? (["read", "write", "approve"] as const) : [scope]));
  for (const scope of needed) requireScope(maker, scope);
  const own = maker.tools;
  if (tenant === maker.tenant && (!own || tools?.every((entry) => isListed(own, entry)))) return;
  throw new PerdureError(
    "forbidden",
    "A token can only make tokens for its own tenant, with tools that it has itself.",
  );
}
