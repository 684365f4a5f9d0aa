import { PerdureError } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import { type Caller, isEndUser, isOperator, OPERATOR, type SignedIn } from "../host/caller.ts";
import { check } from "./body.ts";
import type { JwtOptions, JwtVerifier } from "./jwt.ts";
import { isSameSecret, Tenant, type Tokens } from "./tokens.ts";

export interface AuthOptions {
  /** The operator's token, which may do anything. */
  token?: string;
  jwt?: JwtOptions;
  /** For a server that has its own sign-in. Asked first, and `undefined` leaves the request to the tokens. */
  authenticate?(request: Request): SignedIn | undefined | Promise<SignedIn | undefined>;
}

/** How long a stream or a socket can outlast its token. */
const RECHECK_MS = 2000;

/** Authenticates requests. Their network origin grants nothing. */
export class Authenticator {
  readonly #options: AuthOptions;
  readonly #tokens: Tokens;
  readonly #closing: AbortSignal;
  readonly #verifyJwt?: JwtVerifier;

  constructor(options: AuthOptions, tokens: Tokens, closing: AbortSignal, verifyJwt?: JwtVerifier) {
    this.#options = options;
    this.#tokens = tokens;
    this.#closing = closing;
    this.#verifyJwt = verifyJwt;
  }

  /** For a request whose caller the app has already signed in. */
  signedInAs(caller: SignedIn): Authenticator {
    return new Authenticator({ authenticate: () => caller }, this.#tokens, this.#closing);
  }

  async callerOf(request: Request): Promise<Caller> {
    const signedIn = await this.#options.authenticate?.(request);
    const caller = signedIn ? callerFrom(signedIn) : await this.#bearer(tokenOf(request));
    const traceparent = request.headers.get("traceparent");
    if (caller)
      return inTenant(traceparent ? { ...caller, traceparent } : caller, request.headers.get("perdure-tenant"));
    const remedy = 'Send "Authorization: Bearer <token>", with a token that has not expired or been revoked.';
    throw new PerdureError("unauthenticated", `The request has no valid token. ${remedy}`);
  }

  /** A signal that aborts with `gone`, when the server closes, or when the request's credentials stop being valid. */
  requestSignal(request: Request, gone: AbortSignal[]): AbortSignal {
    const signals = [...gone, this.#closing];
    const ended = new AbortController();
    const end = () => {
      clearInterval(timer);
      for (const signal of signals) signal.removeEventListener("abort", end);
      ended.abort();
    };
    const timer = setInterval(() => this.callerOf(request).catch(end), RECHECK_MS).unref();
    for (const signal of signals) signal.addEventListener("abort", end);
    if (signals.some(({ aborted }) => aborted)) end();
    return ended.signal;
  }

  async #bearer(token: string | undefined): Promise<Caller | undefined> {
    const { token: operators } = this.#options;
    if (!token) return undefined;
    if (operators && isSameSecret(token, operators)) return OPERATOR;
    return this.#verifyJwt && token.includes(".") ? this.#verifyJwt(token) : this.#tokens.verify(token);
  }
}

function callerFrom({ tenant = DEFAULT_TENANT, scopes = ["chat"], ...rest }: SignedIn): Caller {
  const caller = { ...rest, tenant, scopes };
  if (!isEndUser(caller) || (typeof caller.user === "string" && caller.user)) return caller;
  throw new Error('"authenticate" gave an end user with no "user". Give their id as text, or give "scopes".');
}

/** The operator, who can make a token for any tenant, may also act in one directly. Nobody else may. */
async function inTenant(caller: Caller, named: string | null): Promise<Caller> {
  if (named === null || named === caller.tenant) return caller;
  if (isOperator(caller)) return { ...caller, tenant: await check(Tenant, named, "Perdure-Tenant") };
  throw new PerdureError("forbidden", "Only the operator may act in another tenant. Use a token of that tenant.");
}

/** Never from the URL, which ends up in logs. A browser's WebSocket can only offer it as a subprotocol. */
function tokenOf({ headers }: Request): string | undefined {
  const offered = /(?:^|,)\s*bearer\.([^\s,]+)/.exec(headers.get("sec-websocket-protocol") ?? "");
  return (/^Bearer +(.+)$/i.exec(headers.get("authorization") ?? "") ?? offered)?.[1];
}
