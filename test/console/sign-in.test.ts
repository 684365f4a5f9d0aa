import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { exportJWK, generateKeyPair } from "jose";
import Provider from "oidc-provider";
import { expect, onTestFinished } from "vitest";
import { served, TOKEN } from "../server/served.ts";
import { lacks } from "../support/programs.ts";
import { test as inWorld } from "../support/world.ts";
import { expectAccessible, press, sees, visit } from "./browser.ts";

const test = inWorld.skipIf(lacks("chromium"));

test("the whole printed link signs in, and signing out ends every tab and its drafts", async ({ world }) => {
  const { url, operator } = await served(world);
  await operator.session("s").run("Hi.");
  const page = await visit(`${url}/#/sessions/default/s`);
  const box = page.getByRole("textbox", { name: "Message" });
  async function signIn() {
    await page.getByLabel("Token or link").fill(`Console: ${url}/#token=${TOKEN} `);
    await press(page, "Sign in");
  }
  await signIn();
  await box.fill("A secret.");
  const other = await page.context().newPage();
  await other.goto(`${url}/#token=${TOKEN}`);
  await press(other, "Sign out");
  for (const tab of [other, page]) await sees(tab, "Sign in to Perdure");
  await signIn();
  expect(await box.inputValue()).toBe("");
});

/** A real provider, whose own page takes a name and consents to all. */
async function provide(http: ReturnType<typeof createServer>, issuer: string, consoleUrl: string) {
  const { privateKey } = await generateKeyPair("RS256", { extractable: true });
  const resource = "urn:perdure";
  const scope = "perdure:read perdure:write perdure:approve";
  const provider = new Provider(issuer, {
    clients: [{ client_id: "console", token_endpoint_auth_method: "none", redirect_uris: [consoleUrl] }],
    jwks: { keys: [await exportJWK(privateKey)] },
    ttl: { Interaction: 600, Grant: 600, Session: 600, AccessToken: 600, IdToken: 600 },
    findAccount: (_: unknown, sub: string) => ({ accountId: sub, claims: () => ({ sub }) }),
    pkce: { required: () => true },
    clientBasedCORS: (_: unknown, origin: string) => origin === new URL(consoleUrl).origin,
    extraTokenClaims: () => ({ tenant: "acme" }),
    features: {
      devInteractions: { enabled: false },
      resourceIndicators: {
        useGrantedResource: () => true,
        getResourceServerInfo: () => ({ scope, audience: "perdure", accessTokenFormat: "jwt" }),
      },
    },
  });
  const answer = provider.callback();
  http.on("request", async (request, response) => {
    if (!request.url?.startsWith("/interaction/")) return answer(request, response);
    if (request.method === "GET")
      return response.setHeader("content-type", "text/html").end('<form method="post"><input name="user">');
    const accountId = new URLSearchParams(await text(request)).get("user");
    const grant = new provider.Grant({ accountId, clientId: "console" });
    grant.addOIDCScope("openid");
    grant.addResourceScope(resource, scope);
    const refusal = { error: "access_denied", error_description: "No such user." };
    const result = accountId === "ada" ? { login: { accountId }, consent: { grantId: await grant.save() } } : refusal;
    await provider.interactionFinished(request, response, result);
  });
}

test("a person signs in with OpenID Connect, arrives where they were going, and answers by name", async ({ world }) => {
  const http = createServer();
  await once(http.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => http.close().closeAllConnections());
  const issuer = `http://127.0.0.1:${(http.address() as AddressInfo).port}`;
  const client = { clientId: "console", parameters: { resource: "urn:perdure" } };
  const jwt = { issuer, audience: "perdure", jwks: `${issuer}/jwks`, console: client };
  const { url, as } = await served(world, { jwt });
  await provide(http, issuer, `${url}/`);
  await (await as({ tenant: "acme" })).session("s").run("use pay");

  const page = await visit(`${url}/#/inbox`, issuer);
  async function signInAs(user: string) {
    await page.getByRole("button", { name: "Continue with" }).click();
    await page.locator('[name="user"]').fill(user);
    await page.keyboard.press("Enter");
  }
  await signInAs("nobody");
  await sees(page, "failed: No such user.");
  await expectAccessible(page);
  await signInAs("ada");
  await press(page, "Approve");
  await sees(page, "Approved by ada");
  expect(page.url()).toBe(`${url}/#/inbox`);
});
