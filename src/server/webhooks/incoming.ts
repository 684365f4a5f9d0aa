import { PerdureError } from "../../core/errors.ts";
import { DEFAULT_TENANT } from "../../core/tenant.ts";
import type { CreateOptions } from "../../host/agents.ts";
import type { Caller } from "../../host/caller.ts";
import type { Host } from "../../host/host.ts";
import type { Quotas } from "../../host/quotas.ts";
import { parseJson, readBytes } from "../body.ts";
import { checkSecret, VERIFIERS } from "./signatures.ts";

/** The session that an event goes to, and the message's text. */
export interface Delivery extends CreateOptions {
  session: string;
  text: string;
}

export interface IncomingWebhook {
  /** GitHub's `X-Hub-Signature-256`, or Standard Webhooks. */
  signature: keyof typeof VERIFIERS;
  secret: string;
  /** Whose sessions it reaches. */
  tenant?: string;
  /** The only tools that those sessions may then use. */
  tools?: readonly string[];
  /** `undefined` ignores the event. The same event must give the same session, since that is what drops a duplicate. */
  map(event: { type?: string; payload: unknown }): Delivery | undefined | Promise<Delivery | undefined>;
}

/** Turns a signed event into a message, which taints its session as untrusted. */
export function webhookHandler(hooks: Record<string, IncomingWebhook>, host: Host, quotas: Quotas) {
  for (const [name, { signature, secret, map }] of Object.entries(hooks)) {
    if (!Object.hasOwn(VERIFIERS, signature) || typeof map !== "function") {
      const needs = 'a "signature" of "github" or "standard", and a function "map"';
      throw new PerdureError("invalid-webhook", `The webhook "${name}" needs ${needs}.`);
    }
    checkSecret(secret, `The webhook "${name}"`, signature);
  }

  return async (name: string, request: Request): Promise<Response> => {
    const hook = Object.hasOwn(hooks, name) ? hooks[name] : undefined;
    const body = hook && (await readBytes(request));
    const id = hook && body && VERIFIERS[hook.signature](hook.secret, request.headers, body);
    if (!hook || !body || !id) {
      const remedy = "Check the webhook's name, its secret and the sender's clock.";
      throw new PerdureError("unauthenticated", `The signature is invalid. ${remedy}`);
    }
    const { tenant = DEFAULT_TENANT, tools } = hook;
    await quotas.count(tenant);
    const payload = payloadOf(request, body);
    const type = hook.signature === "github" ? request.headers.get("x-github-event") : Object(payload).type;
    const delivery = await hook.map({ type: typeof type === "string" ? type : undefined, payload });
    if (!delivery) return Response.json({ ignored: true });

    const caller: Caller = { tenant, user: `webhook:${name}`, scopes: ["write"], tools };
    const { session, text, ...options } = delivery;
    const sending = { ...options, id: `webhook ${name} ${id}`, queue: true, untrusted: `the webhook ${name}` };
    const fresh = await host.as(caller).session(session).send(text, sending);
    return Response.json({ session, duplicate: !fresh }, { status: 202 });
  };
}

/** GitHub's default is a form, with the JSON in one field. */
function payloadOf({ headers }: Request, body: Buffer): unknown {
  const isForm = headers.get("content-type")?.startsWith("application/x-www-form-urlencoded");
  const field = isForm ? new URLSearchParams(body.toString()).get("payload") : null;
  return parseJson(field === null ? body : Buffer.from(field));
}
