/** What the page needs in order to sign a person in with OpenID Connect. None of it is secret. */
export interface OidcProvider {
  issuer: string;
  clientId: string;
  parameters?: Record<string, string>;
}

let built: Promise<Record<string, string>> | undefined;

/** With trusted types and no policy to make them, the browser itself refuses to turn any text into markup. */
const PAGE_POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self' data:",
  "frame-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
];

/** An MCP App's own scripts run, but with an origin of their own, and can load nothing. */
const FRAME_POLICY = [
  "sandbox allow-scripts",
  "default-src 'none'",
  "script-src 'unsafe-inline'",
  "style-src 'unsafe-inline'",
  "img-src data: blob:",
  "font-src data:",
  "media-src data: blob:",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'self'",
];

const FILES = new Map([
  ["/", { name: "index.html", type: "text/html", policy: PAGE_POLICY }],
  ["/console/main.js", { name: "main.js", type: "text/javascript", policy: PAGE_POLICY }],
  ["/console/main.css", { name: "main.css", type: "text/css", policy: PAGE_POLICY }],
  ["/console/icon.svg", { name: "icon.svg", type: "image/svg+xml", policy: PAGE_POLICY }],
  ["/console/frame.html", { name: "frame.html", type: "text/html", policy: FRAME_POLICY }],
]);

/** The console's files hold no data, so they need no token. */
export async function consoleFile(path: string, provider?: OidcProvider): Promise<Response | undefined> {
  if (path === "/console/provider.json") return Response.json(provider ?? null);
  const file = FILES.get(path);
  if (!file) return undefined;
  const reachable = ["'self'", ...(provider ? [new URL(provider.issuer).origin] : [])];
  const policy = file.policy === PAGE_POLICY ? [...PAGE_POLICY, `connect-src ${reachable.join(" ")}`] : file.policy;
  const headers = {
    "content-type": `${file.type}; charset=utf-8`,
    "content-security-policy": policy.join("; "),
    "referrer-policy": "same-origin",
    "x-dns-prefetch-control": "off",
  };
  built ??= import("#built/console").then(({ default: text }) => JSON.parse(text));
  return new Response((await built)[file.name], { headers });
}
