// Sign-in through the server's OpenID Connect provider: the authorization code flow with PKCE, as a public client.

import * as oauth from "oauth4webapi";
import type { OidcProvider } from "../src/server/console/files.ts";
import { token } from "./api.ts";

const PENDING = "perdure-sign-in";
const SCOPE = "openid perdure:read perdure:write perdure:approve";

/** What the tab remembers while it is at the provider. */
interface PendingSignIn {
  state: string;
  verifier: string;
  hash: string;
}

const pageUrl = () => location.origin + location.pathname;

export async function loadProvider(): Promise<OidcProvider | null> {
  return (await fetch("console/provider.json")).json();
}

export async function goToProvider(provider: OidcProvider): Promise<void> {
  if (!isSecureContext) throw new Error("Signing in with a provider needs HTTPS. Open the console through it.");
  const { server } = await discover(provider);
  const [state, verifier] = [oauth.generateRandomState(), oauth.generateRandomCodeVerifier()];
  const url = new URL(server.authorization_endpoint ?? "");
  const parameters = {
    scope: SCOPE,
    ...provider.parameters,
    client_id: provider.clientId,
    redirect_uri: pageUrl(),
    response_type: "code",
    state,
    code_challenge: await oauth.calculatePKCECodeChallenge(verifier),
    code_challenge_method: "S256",
  };
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  token.set("");
  sessionStorage.setItem(PENDING, JSON.stringify({ state, verifier, hash: location.hash } satisfies PendingSignIn));
  location.assign(url);
}

export const isBackFromProvider = () => new URLSearchParams(location.search).has("state");

/** Gives the access token, and puts back the address that the person had asked for. */
export async function finishSignIn(): Promise<string> {
  const reply = new URL(location.href);
  const pending: PendingSignIn | null = JSON.parse(sessionStorage.getItem(PENDING) ?? "null");
  sessionStorage.removeItem(PENDING);
  history.replaceState(history.state, "", pageUrl() + (pending?.hash ?? ""));
  dispatchEvent(new PopStateEvent("popstate"));
  const provider = await loadProvider();
  if (!pending || !provider) throw new Error("This sign-in was not started in this tab. Start it again.");
  const { server, options } = await discover(provider);
  const client = { client_id: provider.clientId };
  try {
    const code = oauth.validateAuthResponse(server, client, reply, pending.state);
    const request = [server, client, oauth.None(), code, pageUrl(), pending.verifier, options] as const;
    const response = await oauth.authorizationCodeGrantRequest(...request);
    const { access_token } = await oauth.processAuthorizationCodeResponse(server, client, response);
    if (access_token.split(".").length === 3) return access_token;
    throw new Error('its access token is not a JWT. Name the audience in "jwt.console.parameters".');
  } catch (error) {
    const { error_description, error: code, message } = Object(error);
    throw new Error(`Signing in with ${provider.issuer} failed: ${error_description ?? code ?? message}`);
  }
}

async function discover({ issuer }: OidcProvider) {
  const url = new URL(issuer);
  const options = { [oauth.allowInsecureRequests]: url.protocol === "http:" };
  try {
    return { server: await oauth.processDiscoveryResponse(url, await oauth.discoveryRequest(url, options)), options };
  } catch (error) {
    const remedy = `Check that it is running, and allows requests from ${location.origin}.`;
    throw new Error(`Cannot read the configuration of ${issuer}: ${Object(error).message}. ${remedy}`);
  }
}
