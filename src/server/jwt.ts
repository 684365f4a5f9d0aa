import { createLocalJWKSet, createRemoteJWKSet, errors, type JSONWebKeySet, type JWTPayload, jwtVerify } from "jose";
import { z } from "zod";
import { messageOf, PerdureError } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import { type Caller, SCOPES } from "../host/caller.ts";
import { Tenant, Tools, User } from "./tokens.ts";

/** The identity provider whose tokens the server takes. */
export interface JwtOptions {
  issuer: string;
  audience: string;
  /** The URL of its public keys, or the keys. */
  jwks: string | JSONWebKeySet;
  /** Reads verified claims. By default: `tenant`, `sub`, `tools`, and words like `perdure:read` in `scope` or `scp`. */
  caller?(claims: JWTPayload): Caller | undefined;
  /** Lets people sign in to the console at the issuer. `parameters` go in its authorization request, as `scope` or `audience`. */
  console?: { clientId: string; parameters?: Record<string, string> };
}

/** How far the provider's clock may be ahead of ours, or a new token would be "not yet valid". Expiry gets no grace. */
const SKEW_SECONDS = 60;

const Claimed = z.object({
  tenant: Tenant,
  user: User.optional(),
  scopes: z.array(z.enum(SCOPES)),
  tools: Tools.optional(),
});

const isWebUrl = (text: string) => /^https?:$/.test(URL.parse(text)?.protocol ?? "");

export type JwtVerifier = (token: string) => Promise<Caller>;

/** Throws if the options cannot be used. */
export function jwtVerifier(options: JwtOptions): JwtVerifier {
  const { issuer, audience, jwks, caller = fromClaims, console: client } = options;
  // The library skips the check of an issuer or an audience that it is not given, as when a variable is not set.
  const hasKeys = typeof jwks === "string" ? isWebUrl(jwks) : jwks?.keys;
  if (!issuer || !audience || !hasKeys) {
    throw new PerdureError("invalid-config", '"jwt" needs an "issuer", an "audience", and a URL or keys as "jwks".');
  }
  if (client && !(client.clientId && isWebUrl(issuer))) {
    throw new PerdureError("invalid-config", '"jwt.console" needs a "clientId", and the "issuer" must be a URL.');
  }
  const checks = { issuer, audience, requiredClaims: ["exp"], clockTolerance: SKEW_SECONDS };
  const keys = typeof jwks === "string" ? createRemoteJWKSet(new URL(jwks)) : createLocalJWKSet(jwks);
  return async (token) => {
    const { payload } = await jwtVerify(token, keys, checks).catch(refuse);
    const expires = (payload.exp ?? 0) * 1000;
    if (expires <= Date.now()) throw new PerdureError("unauthenticated", "The JWT has expired. Sign in again.");
    const { data } = Claimed.safeParse(caller(payload));
    if (data) return { ...data, expires };
    throw new PerdureError("unauthenticated", "The JWT is genuine, but its claims name no tenant that can be used.");
  };
}

function fromClaims({ tenant, sub, scp, scope = scp, tools }: JWTPayload) {
  const scopeNames = String(scope).split(/[ ,]/);
  // The default tenant is the operator's, and an organisation could have that name by chance.
  if (tenant === DEFAULT_TENANT) return undefined;
  return { tenant, user: sub, scopes: SCOPES.filter((one) => scopeNames.includes(`perdure:${one}`)), tools } as Caller;
}

function refuse(error: unknown): never {
  const isInvalidToken = error instanceof errors.JOSEError && !/GENERIC|JWKS_(TIMEOUT|INVALID)/.test(error.code);
  if (isInvalidToken)
    throw new PerdureError("unauthenticated", `The JWT was refused: ${error.message}. Sign in again.`);
  throw new PerdureError("jwks-unavailable", `The identity provider's keys are out of reach: ${messageOf(error)}.`);
}
