import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import {
  auth,
  computeScopeUnion,
  type OAuthDiscoveryState,
  validateAuthorizationResponseIssuer,
} from "@modelcontextprotocol/client";
import { PerdureError } from "../core/errors.ts";
import { perdureHome } from "../settings/home.ts";
import { expandConfig, type McpServerConfig, type ServerSpec } from "./config.ts";
import { McpConnection } from "./connection.ts";
import { LoginProvider, loginFile, type OAuthLogin } from "./credentials.ts";
import { causeOf, needsLogin } from "./errors.ts";
import { proxiedFetch } from "./fetch.ts";

const LOGIN_TIMEOUT_MS = 600_000;

export interface LoginOptions {
  /** Takes the user to the page where they log in. */
  visit(url: string): unknown;
  home?: string;
  signal?: AbortSignal;
}

/** Logs in to a server with OAuth, through the user's browser, and keeps the tokens for `connectMcp`. */
export async function loginMcp(name: string, config: McpServerConfig, options: LoginOptions): Promise<void> {
  const spec = { name, config, home: options.home ?? perdureHome() };
  const { url, oauth } = expandConfig(spec);
  if (!url || oauth?.grant === "client_credentials") {
    const remedy = url ? "It uses its client's credentials" : 'It is a program, so give it any key in "env"';
    throw new PerdureError("invalid-usage", `The MCP server "${name}" has no login. ${remedy}.`);
  }
  const listener = createServer();
  try {
    await provokeChallenge(spec);
    await once(listener.listen(oauth?.callbackPort ?? 0, "127.0.0.1"), "listening");
    loginFile(spec).write(await authorize(spec, url, listener, options));
  } catch (error) {
    const remedy = 'Try again, or see "oauth" in the settings if the server wants a registered client.';
    throw new PerdureError("mcp-login", `Cannot log in to "${name}": ${causeOf(error)}. ${remedy}`, { cause: error });
  } finally {
    listener.close();
    listener.closeIdleConnections();
  }
}

/** An authentication challenge says where the authorization server is, and which scope to ask for. */
async function provokeChallenge(spec: ServerSpec): Promise<void> {
  if (loginFile(spec).read()?.challenge) return;
  let connection: McpConnection | undefined;
  try {
    connection = await McpConnection.open(spec);
    await connection.client.listTools();
  } catch (error) {
    if (!needsLogin(error)) throw error;
  } finally {
    await connection?.close();
  }
}

/** Works on a login in memory, so that one that fails leaves the last one as it was. */
async function authorize(
  spec: ServerSpec,
  serverUrl: string,
  listener: Server,
  options: LoginOptions,
): Promise<OAuthLogin> {
  const { challenge, tokens } = loginFile(spec).read() ?? {};
  const redirectUrl = `http://127.0.0.1:${(listener.address() as AddressInfo).port}/callback`;
  const state = randomUUID();
  let login: OAuthLogin = { challenge, redirectUrl };
  let discovery: OAuthDiscoveryState | undefined;
  const provider = Object.assign(new LoginProvider(spec, { read: () => login, write: (next) => (login = next) }), {
    state: () => state,
    discoveryState: () => discovery,
    saveDiscoveryState(found: OAuthDiscoveryState) {
      discovery = found;
    },
    async redirectToAuthorization({ protocol, href }: URL) {
      if (!/^https?:$/.test(protocol)) throw new Error("its login page is not a web address");
      const metadata = discovery?.authorizationServerMetadata;
      // The SDK goes on when this is absent, and the protocol forbids that.
      if (metadata && !metadata.code_challenge_methods_supported) {
        throw new Error("its authorization server does not say that it supports PKCE");
      }
      await options.visit(href);
    },
  });
  const request = {
    serverUrl,
    fetchFn: proxiedFetch,
    scope: computeScopeUnion(expandConfig(spec).oauth?.scope, challenge?.scope, tokens?.scope),
    resourceMetadataUrl: challenge?.resourceMetadataUrl ? new URL(challenge.resourceMetadataUrl) : undefined,
  };
  const [answer] = await Promise.all([callback(listener, state, options.signal), auth(provider, request)]);
  const authorizationCode = answer.get("code");
  const iss = answer.get("iss") ?? undefined;
  if (!authorizationCode) {
    // An error response may be shown only if it came from the issuer. With a code, the SDK checks that.
    const metadata = Object(discovery?.authorizationServerMetadata);
    const issParameterSupported = metadata.authorization_response_iss_parameter_supported === true;
    validateAuthorizationResponseIssuer({ iss, expectedIssuer: metadata.issuer, issParameterSupported });
    throw new Error(`the login was refused (${answer.get("error") ?? "no reason was given"})`);
  }
  await auth(provider, { ...request, authorizationCode, iss });
  return login;
}

/** What the browser brings back. Any page can reach this port, so only a request with our `state` counts. */
function callback(listener: Server, state: string, signal?: AbortSignal): Promise<URLSearchParams> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    signal?.addEventListener("abort", () => reject(signal.reason));
    setTimeout(() => reject(new Error("nobody logged in within ten minutes")), LOGIN_TIMEOUT_MS).unref();
    listener.on("request", (request, response) => {
      const answer = new URLSearchParams(request.url?.replace(/^[^?]*/, ""));
      const ours = answer.get("state") === state;
      response.writeHead(ours ? 200 : 400, { "content-type": "text/plain", connection: "close" });
      response.end(ours ? "You can close this page, and go back to Perdure." : "Perdure did not start this login.");
      if (ours) resolve(answer);
    });
  });
}
