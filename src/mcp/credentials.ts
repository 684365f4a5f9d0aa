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
import { type Address, expanded } from "./config.ts";
import { proxiedFetch } from "./fetch.ts";
import { PrivateFile } from "./private-files.ts";

/** The SDK would write on the console, where it would spoil an answer or a screen. */
export const SILENT: SdkLogger = { debug() {}, warn() {} };

export interface Login {
  client?: StoredOAuthClientInformation;
  tokens?: StoredOAuthTokens;
  redirectUrl?: string;
  /** What the server's refusals asked for, which the next login will ask for in turn. */
  challenge?: { scope?: string; resourceMetadataUrl?: string };
}

/** Kept by URL and never by name, so a repository that reuses a name is not sent the user's token. */
export const loginFile = (address: Address) => new PrivateFile<Login>(address.home, "logins", expanded(address).url);

/** Serves and refreshes the tokens of a login. It never opens a browser. */
export class Credentials implements OAuthClientProvider {
  readonly sdkLogger = SILENT;
  readonly clientMetadataUrl?: string;
  readonly #file: Pick<PrivateFile<Login>, "read" | "write">;
  readonly #address: Address;
  #verifier = "";

  constructor(address: Address, file: Pick<PrivateFile<Login>, "read" | "write"> = loginFile(address)) {
    this.#address = address;
    this.#file = file;
    this.clientMetadataUrl = expanded(address).oauth?.clientMetadataUrl;
  }

  get redirectUrl(): string {
    return this.#file.read()?.redirectUrl ?? "http://127.0.0.1/callback";
  }

  get clientMetadata(): OAuthClientMetadata {
    const grant_types = ["authorization_code", "refresh_token"];
    return { client_name: "Perdure", redirect_uris: [this.redirectUrl], grant_types, response_types: ["code"] };
  }

  clientInformation(): StoredOAuthClientInformation | undefined {
    const { clientId, clientSecret } = expanded(this.#address).oauth ?? {};
    const saved = this.#file.read()?.client;
    return clientId ? { client_id: clientId, client_secret: clientSecret, issuer: saved?.issuer } : saved;
  }

  saveClientInformation(client: StoredOAuthClientInformation): void {
    // A secret from the settings stays where the user put it.
    const configured = client.client_id === expanded(this.#address).oauth?.clientId;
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

  #update(change: Login): void {
    this.#file.write({ ...this.#file.read(), ...change });
  }
}

/** Before a login there is none, so that a run never registers a client that nobody asked for. */
export function providerFor(address: Address): OAuthClientProvider | undefined {
  const {
    grant,
    clientId = "",
    clientSecret = "",
    privateKey,
    algorithm = "ES256",
    scope,
  } = expanded(address).oauth ?? {};
  if (grant === "client_credentials") {
    const client = { clientId, scope, logger: SILENT };
    if (privateKey) return new PrivateKeyJwtProvider({ ...client, privateKey, algorithm });
    return new ClientCredentialsProvider({ ...client, clientSecret });
  }
  return loginFile(address).read()?.tokens && new Credentials(address);
}

/** A `fetch` that keeps what refusals ask for. A server may want a wider scope for one tool, and only then say so. */
export function notingChallenges(address: Address): FetchLike {
  const fetch = proxiedFetch();
  return async (url, init) => {
    const response = await fetch(url, init);
    const { scope, resourceMetadataUrl } = extractWWWAuthenticateParams(response);
    if ([401, 403].includes(response.status) && (scope || resourceMetadataUrl)) {
      const file = loginFile(address);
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
