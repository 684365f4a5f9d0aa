import { hash } from "node:crypto";
import { expect } from "vitest";
import { loginMcp } from "../../src/mcp/index.ts";
import { READY, test } from "../cli/terminal/fixtures.ts";
import { say } from "../support/model-server.ts";
import { lacks } from "../support/programs.ts";
import { until } from "../support/world.ts";
import { labSite, sessionWith } from "./servers.ts";

/** The lab behind an authorization server that insists on PKCE and a resource. */
async function guardedLab(metadata: object = {}) {
  const issued = { access: "", refresh: "", challenge: "", count: 0 };
  async function token(form: URLSearchParams, resource: string): Promise<Response> {
    const proof = hash("sha256", form.get("code_verifier") ?? "", "base64url");
    const proved = form.has("code") ? proof === issued.challenge : form.get("refresh_token") === issued.refresh;
    if (!proved || form.get("resource") !== resource) return Response.json({ error: "invalid_grant" }, { status: 400 });
    Object.assign(issued, { access: `access-${++issued.count}`, refresh: `refresh-${issued.count}` });
    return Response.json({ token_type: "Bearer", access_token: issued.access, refresh_token: issued.refresh });
  }
  const site = await labSite(async (request) => {
    const { origin, pathname, searchParams: query } = new URL(request.url);
    switch (pathname) {
      case "/about":
        return Response.json({ resource: `${origin}/mcp`, authorization_servers: [origin] });
      case "/.well-known/oauth-authorization-server":
        return Response.json({
          issuer: origin,
          authorization_endpoint: `${origin}/authorize`,
          token_endpoint: `${origin}/token`,
          registration_endpoint: `${origin}/register`,
          response_types_supported: ["code"],
          code_challenge_methods_supported: ["S256"],
          ...metadata,
        });
      case "/register":
        return Response.json({ ...Object(await request.json()), client_id: "client" });
      case "/authorize":
        issued.challenge = query.get("code_challenge") ?? "";
        return Response.redirect(`${query.get("redirect_uri")}?code=code&state=${query.get("state")}`);
      case "/token":
        return token(new URLSearchParams(await request.text()), `${origin}/mcp`);
    }
    if (request.headers.get("authorization") === `Bearer ${issued.access}`) return undefined;
    const headers = { "www-authenticate": `Bearer resource_metadata="${origin}/about", scope="lab"` };
    return new Response(null, { status: 401, headers });
  });
  return { url: site.url, issued };
}

test("a login is private, is refreshed, and is asked for again after a logout", async ({ world }) => {
  const { url, issued } = await guardedLab();
  await world.perdure("mcp", "add", "lab", url).exits(0);
  expect((await world.perdure("mcp", "list").exits(0)).stdout).toContain("needs a login. Run: perdure mcp login lab");

  const login = world.perdure("mcp", "login", "lab");
  const page = new URL(await until(() => /^http\S+(?=\n)/m.exec(login.output.stderr)?.[0] ?? ""));
  expect(page.searchParams.get("scope")).toBe("lab");
  expect((await fetch(`${page.searchParams.get("redirect_uri")}?code=forged&state=guess`)).status).toBe(400);
  await fetch(page);
  await login.exits(0);
  expect(world.shell('find "$PERDURE_HOME/mcp" -perm /077')).toBe("");

  const { session } = await sessionWith(world, { url });
  const echo = () => session.call("mcp__lab__echo", { word: "in" });
  issued.access = "expired";
  expect((await echo()).text).toBe("in");
  expect(issued.count).toBe(2);
  await world.perdure("mcp", "logout", "lab").exits(0);
  expect(world.shell('grep -rl refresh- "$PERDURE_HOME" || true')).toBe("");
  expect((await echo()).error?.message).toContain("perdure mcp login lab");
});

test("no login is begun without PKCE, and an error's text is shown only if it is the issuer's", async ({ world }) => {
  async function refusal(metadata: object, issuerOf: (own: string) => string): Promise<string> {
    const { url } = await guardedLab(metadata);
    function visit(page: string) {
      const { origin, searchParams: query } = new URL(page);
      return fetch(`${query.get("redirect_uri")}?error=call_us&state=${query.get("state")}&iss=${issuerOf(origin)}`);
    }
    return loginMcp("lab", { url }, { visit, home: world.env.PERDURE_HOME }).catch((error) => error.message);
  }
  expect(await refusal({ code_challenge_methods_supported: undefined }, String)).toContain("PKCE");
  expect(await refusal({}, String)).toContain("call_us");
  expect(await refusal({}, (own) => `${own}/other`)).toMatch(/^(?!.*call_us).*issuer/i);
});

test.skipIf(lacks("tmux"))("/mcp login gives the open session the server's tools", async ({ world, server, chat }) => {
  await world.perdure("mcp", "add", "lab", (await guardedLab()).url).exits(0);
  // In place of a browser.
  world.write("../home/bin/xdg-open", '#!/bin/sh\nprintf %s "$1" > page.new && mv page.new page');
  world.shell('chmod +x "$HOME/bin/xdg-open" && ln -s xdg-open "$HOME/bin/open"');
  world.env.PATH = `${world.home}/bin:${world.env.PATH}`;
  const terminal = await chat();
  await terminal.shows(READY);
  await terminal.enter("/mcp login lab");
  await world.written("page");
  await fetch(world.read("page"));
  await terminal.shows("lab · ready");
  server.script = () => say("Seen.");
  await terminal.enter("Hello.");
  await terminal.shows("Seen.");
  expect(JSON.stringify(server.requests[0]?.body.tools)).toContain("mcp__lab__echo");
});
