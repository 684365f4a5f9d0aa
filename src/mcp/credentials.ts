// What OAuth needs kept between processes. The protocol itself is the SDK's.

import {
  ClientCredentialsProvider,
  computeScopeUnion,
  extractWWWAuthenticateParams,
  type FetchLike,
  type OAuthClientMetadata,
  type OAuthClientProvider,
  PrivateKeyJwtProvider,
  type SdkLogger,
  type StoredOAuthClientInformation,
  type StoredOAuthTokens,
} from "@modelcontextprotocol/client";
import { expandConfig, type ServerSpec } from "./config.ts";
import { proxiedFetch } from "./fetch.ts";
import { PrivateFile } from "./private-files.ts";

/** The SDK would write on the console, where it would spoil an answer or a screen. */
export const SILENT: SdkLogger = { debug() {}, warn() {} };

export interface OAuthLogin {
  client?: StoredOAuthClientInformation;
  tokens?: StoredOAuthTokens;
  redirectUrl?: string;
  /** What the server's authentication challenges asked for, to request at the next login. */
  challenge?: { scope?: string; resourceMetadataUrl?: string };
}

/** Kept by URL and never by name, so a repository that reuses a name is not sent the user's token. */
export const loginFile = (spec: ServerSpec) => new PrivateFile<OAuthLogin>(spec.home, "logins", expandConfig(spec).url);

/** Serves and refreshes the tokens of a login. It never opens a browser. */
export class LoginProvider implements OAuthClientProvider {
  readonly sdkLogger = SILENT;
  readonly clientMetadataUrl?: string;
  readonly #file: Pick<PrivateFile<OAuthLogin>, "read" | "write">;
  readonly #spec: ServerSpec;
  #verifier = "";

  constructor(spec: ServerSpec, file: Pick<PrivateFile<OAuthLogin>, "read" | "write"> = loginFile(spec)) {
    this.#spec = spec;
    this.#file = file;
    this.clientMetadataUrl = expandConfig(spec).oauth?.clientMetadataUrl;
  }

  get redirectUrl(): string {
    return this.#file.read()?.redirectUrl ?? "http://127.0.0.1/callback";
  }

  get clientMetadata(): OAuthClientMetadata {
    const grant_types = ["authorization_code", "refresh_token"];
    return { client_name: "Perdure", redirect_uris: [this.redirectUrl], grant_types, response_types: ["code"] };
  }

  clientInformation(): StoredOAuthClientInformation | undefined {
    const { clientId, clientSecret } = expandConfig(this.#spec).oauth ?? {};
    const saved = this.#file.read()?.client;
    return clientId ? { client_id: clientId, client_secret: clientSecret, issuer: saved?.issuer } : saved;
  }

  saveClientInformation(client: StoredOAuthClientInformation): void {
    // A secret from the settings stays where the user put it.
    const configured = client.client_id === expandConfig(this.#spec).oauth?.clientId;
    this.#update({ client: configured ? { ...client, client_secret: undefined } : client });
  }

  tokens(): StoredOAuthTokens | undefined {
    return this.#file.read()?.tokens;
  }

  saveTokens(tokens: StoredOAuthTokens): void {
    this.#update({ tokens });
  }

  invalidateCredentials(kind: string): void {
    if (kind === "all" || kind === "client") this.#update({ client: undefined });
    if (kind === "all" || kind === "tokens") this.#update({ tokens: undefined });
  }

  redirectToAuthorization(_: URL): void | Promise<void> {}

  saveCodeVerifier(verifier: string): void {
    this.#verifier = verifier;
  }

  codeVerifier(): string {
    return this.#verifier;
  }

  #update(change: OAuthLogin): void {
    this.#file.write({ ...this.#file.read(), ...change });
  }
}

/** There is no provider before a login, so that a run never registers a client by itself. */
export function providerFor(spec: ServerSpec): OAuthClientProvider | undefined {
  const {
    grant,
    clientId = "",
    clientSecret = "",
    privateKey,
    algorithm = "ES256",
    scope,
  } = expandConfig(spec).oauth ?? {};
  if (grant === "client_credentials") {
    const client = { clientId, scope, logger: SILENT };
    if (privateKey) return new PrivateKeyJwtProvider({ ...client, privateKey, algorithm });
    return new ClientCredentialsProvider({ ...client, clientSecret });
  }
  return loginFile(spec).read()?.tokens && new LoginProvider(spec);
}

/** A `fetch` that saves authentication challenges. A server may only ask for a wider scope when one tool is called. */
export function fetchSavingChallenges(spec: ServerSpec): FetchLike {
  return async (url, init) => {
    const response = await proxiedFetch(url, init);
    const { scope, resourceMetadataUrl } = extractWWWAuthenticateParams(response);
    if ([401, 403].includes(response.status) && (scope || resourceMetadataUrl)) {
      const file = loginFile(spec);
      const login = file.read();
      const challenge = {
        scope: computeScopeUnion(login?.challenge?.scope, scope),
        resourceMetadataUrl: resourceMetadataUrl?.href ?? login?.challenge?.resourceMetadataUrl,
      };
      if (JSON.stringify(challenge) !== JSON.stringify(login?.challenge)) file.write({ ...login, challenge });
    }
    return response;
  };
}
