import { z } from "zod";
import { PerdureError } from "../../core/errors.ts";
import { type Caller, isOperator, SCOPES } from "../../host/caller.ts";
import { EVERY_TENANT, type Quotas } from "../../host/quotas.ts";
import { check } from "../body.ts";
import { route } from "../route.ts";
import { Tenant, TokenRequest, type Tokens } from "../tokens.ts";

const Identity = z.object({
  tenant: z.string(),
  user: z.string().optional(),
  scopes: z.array(z.enum(SCOPES)),
  tools: z.array(z.string()).optional(),
  expires: z.number().optional(),
});
const TokenInfo = Identity.extend({ id: z.string(), madeBy: z.string().optional() });
const Quota = z.strictObject({
  requestsPerMinute: z.int().positive().optional(),
  concurrency: z.int().positive().optional(),
  tokensPerDay: z.int().nonnegative().optional(),
  costPerDay: z.number().nonnegative().optional(),
});
const QuotaStatus = z.object({ quota: Quota, spent: z.object({ tokens: z.number(), cost: z.number() }) });

export function identityRoutes(tokens: Tokens, quotas: Quotas) {
  const quotaStatus = async (tenant: string) => ({
    quota: quotas.of(tenant),
    spent: await quotas.ledger.spent(tenant),
  });
  return [
    route({
      method: "GET",
      path: "/v1/me",
      summary: "Show who the token stands for, with the tenant's quota and today's spend",
      scope: "read",
      answers: Identity.extend(QuotaStatus.shape),
      handle: async ({ caller }) => ({ ...caller, ...(await quotaStatus(caller.tenant)) }),
    }),
    route({
      method: "POST",
      path: "/v1/tokens",
      summary: "Make a token, which is shown only this once",
      scope: "admin",
      body: TokenRequest,
      status: 201,
      answers: TokenInfo.extend({ token: z.string() }),
      handle: ({ caller, body }) => tokens.create(caller, body),
    }),
    route({
      method: "GET",
      path: "/v1/tokens",
      summary: "List the tenant's tokens",
      scope: "admin",
      answers: z.object({ tokens: z.array(TokenInfo) }),
      handle: async ({ caller }) => ({ tokens: await tokens.list(caller) }),
    }),
    route({
      method: "DELETE",
      path: "/v1/tokens/:token",
      summary: "Revoke a token by its id, with all that were made from it",
      scope: "admin",
      handle: ({ caller, params }) => tokens.revoke(caller, params.token),
    }),
    route({
      method: "GET",
      path: "/v1/quotas/:tenant",
      summary: "Show a tenant's quota and today's spend. For the operator alone",
      scope: "admin",
      answers: QuotaStatus,
      handle: async ({ caller, params }) => quotaStatus(await forOperator(caller, params.tenant)),
    }),
    route({
      method: "PUT",
      path: "/v1/quotas/:tenant",
      summary: "Replace a tenant's quota, or with *, that of every tenant. For the operator alone",
      scope: "admin",
      body: Quota,
      handle: async ({ caller, params, body }) => quotas.set(await forOperator(caller, params.tenant), body),
    }),
  ];
}

async function forOperator(caller: Caller, tenant: string): Promise<string> {
  if (!isOperator(caller)) throw new PerdureError("forbidden", "Quotas are the operator's. Your own is in /v1/me.");
  return tenant === EVERY_TENANT ? tenant : check(Tenant, tenant, "The tenant's name");
}
