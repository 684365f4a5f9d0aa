import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { rootCertificates } from "node:tls";
import type { Setup } from "../protocol/methods.ts";
import { RUNTIME_FOLDER } from "../tiers/launch.ts";

type Environment = Record<string, string>;

/** Git takes an unedited file as approval, so it would report success for a rebase or a rewording that changed nothing. */
const GIT_EDITOR = `edit() {
  case "$1" in
  *git-rebase-todo)
    grep -qE '^(fixup|squash|exec|f|s|x) ' "$1" && return
    echo "There is no editor. Run it again with tty, or edit the list with a command, such as: GIT_SEQUENCE_EDITOR=\\"sed -i -e '2s/^pick/fixup/'\\" git rebase -i HEAD~2" >&2
    return 1;;
  *) echo "There is no editor, so the message stays as it was. To set one, use -m." >&2;;
  esac
}; edit`;

/** Nobody is there to type, so whatever would wait for a person ends at once. */
const UNATTENDED: Environment = {
  TERM: "dumb",
  PAGER: "cat",
  GIT_PAGER: "cat",
  EDITOR: "false",
  VISUAL: "false",
  GIT_EDITOR,
  GIT_TERMINAL_PROMPT: "0",
  DEBIAN_FRONTEND: "noninteractive",
};

const SYSTEM_AUTHORITIES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/cert.pem",
];
const BUNDLE_VARIABLES = [
  "SSL_CERT_FILE",
  "CURL_CA_BUNDLE",
  "GIT_SSL_CAINFO",
  "REQUESTS_CA_BUNDLE",
  "PIP_CERT",
  "CARGO_HTTP_CAINFO",
];

/** An image's own folders for downloads are read-only, so those go to the home folder. */
const NOT_FROM_IMAGE = /^(CARGO_HOME|GOPATH|\w+_proxy)$/i;

/** Adds the variables of the image that this process runs in, such as its `PATH`. */
export function withImageVariables(given: Environment): Environment {
  const image = Object.entries(process.env).filter(([name]) => !NOT_FROM_IMAGE.test(name));
  return { ...Object.fromEntries(image), ...given, PATH: `${given.PATH ?? process.env.PATH}:${RUNTIME_FOLDER}/bin` };
}

/** Writes the files that commands are pointed at, and gives the variables of the command with a given key. */
export function commandEnvironment(setup: Setup, scratch: string, proxyPort?: number): (key: string) => Environment {
  const place = (name: string, text: string) => {
    writeFileSync(join(scratch, name), text);
    return join(scratch, name);
  };
  const shared = { ...setup.environment, ...UNATTENDED };
  if (!setup.proxy) return () => shared;

  const { authority, preload } = setup.proxy;
  if (authority) {
    const system = SYSTEM_AUTHORITIES.find((path) => existsSync(path));
    const roots = system ? readFileSync(system, "utf8") : rootCertificates.join("\n");
    const bundle = place("authorities.pem", `${roots}\n${authority}`);
    for (const name of BUNDLE_VARIABLES) shared[name] = bundle;
    shared.NODE_EXTRA_CA_CERTS = place("proxy.pem", authority);
  }
  shared.NODE_OPTIONS = `--require ${JSON.stringify(preload)} ${shared.NODE_OPTIONS ?? ""}`.trim();
  shared.no_proxy = shared.NO_PROXY = "localhost,127.0.0.1,::1,0.0.0.0";
  return (key) => {
    // The user name tells the proxy which call a connection is for.
    const url = `http://${encodeURIComponent(key)}:x@127.0.0.1:${proxyPort}`;
    return { ...shared, http_proxy: url, https_proxy: url, HTTP_PROXY: url, HTTPS_PROXY: url };
  };
}
