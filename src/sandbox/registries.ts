// Where the user's package managers download from. Commands get those settings without the tokens in them.

import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { unescape as percentDecoded } from "node:querystring";
import { parse, stringify } from "smol-toml";
import { orUndefined } from "../settings/paths.ts";
import type { Credential } from "./egress/credentials.ts";
import { smallText } from "./layout/machine.ts";
import { realPath } from "./protocol/file-rules.ts";

export interface Registries {
  /** Settings files for the sandbox's home, by their paths in it. */
  files: Record<string, string>;
  environment: Record<string, string>;
  /** Each registry, as `host:port`. */
  hosts: string[];
  /** For the proxy to add to downloads. `source` says where each was found. */
  tokens: (Credential & { source: string })[];
}

export const noRegistries = (): Registries => ({ files: {}, environment: {}, hosts: [], tokens: [] });

const VARIABLES =
  /^((npm_config|NPM_CONFIG|YARN|BUN_CONFIG)_(registry|REGISTRY)|YARN_NPM_REGISTRY_SERVER|COREPACK_NPM_REGISTRY|(PIP|UV)_(EXTRA_)?INDEX_URL|UV_(DEFAULT_)?INDEX|PIP_TRUSTED_HOST|GO(PROXY|PRIVATE|NOPROXY|SUMDB|NOSUMDB|INSECURE|FLAGS|TOOLCHAIN)|CARGO_REGISTRIES_\w+_INDEX|CARGO_REGISTRY_DEFAULT)$/;
const NPM_KEYS =
  /^((@[\w.-]+:)?registry|save-(exact|prefix)|legacy-peer-deps|ignore-scripts|engine-strict|audit|fund|min(imum)?-release-age)$/;
const PIP_KEYS = /^((extra[-_])?index[-_]url|trusted[-_]host|require[-_]virtualenv)$/;
const CARGO_KEYS = /^(index|registry|replace-with|default|protocol)$/;
/** Cargo sends no request to a private registry unless it has some token. The proxy replaces this one. */
const PLACEHOLDER = "added-by-the-proxy";

/** Only settings that are known to hold no secret are carried, and a login in a URL is taken out. */
export function registriesOf(home: string, env: NodeJS.ProcessEnv): Registries {
  const reader = new Reader(home, env);
  for (const [name, value] of Object.entries(env)) {
    if (value && VARIABLES.test(name)) reader.found.environment[name] = reader.urls(value, name);
  }
  for (const read of [npm, pip, go, cargo, netrc]) read(reader);
  return reader.found;
}

class Reader {
  readonly found = noRegistries();
  readonly home: string;
  readonly env: NodeJS.ProcessEnv;

  constructor(home: string, env: NodeJS.ProcessEnv) {
    this.home = home;
    this.env = env;
  }

  /** A path is absolute, or starts at the home folder. */
  text(path: string): string {
    const file = resolve(this.home, path);
    if (!existsSync(file)) return "";
    const text = orUndefined(() => smallText(realPath(file))) ?? "";
    return text.replace(/^\uFEFF/, "").replaceAll("\r\n", "\n");
  }

  inConfig(name: string): string {
    return join(this.env.XDG_CONFIG_HOME || ".config", name);
  }

  /** Notes the registries in a value, and gives it without their logins. */
  urls(value: string, source: string): string {
    // Commas and bars separate URLs, but may also be part of a login.
    return value.replace(/https?:\/\/(?:[^\s/]*@)?[^\s,|"']+/g, (text) => {
      if (!URL.canParse(text)) return "";
      const { username, password } = new URL(text);
      this.found.hosts.push(hostOf(text));
      if (username || password) this.token(text, basic(percentDecoded(`${username}:${password}`)), source, "/");
      return text.replace(/(?<=\/\/)[^/]*@/, "");
    });
  }

  token(url: string, value: string, file: string, path = new URL(url).pathname): void {
    const source = /^[A-Z_]+$|^npm_config/.test(file) ? file : resolve(this.home, file).replace(this.home, "~");
    if (/^[ -~]+$/.test(value)) {
      this.found.tokens.push({ host: hostOf(url), header: "Authorization", value, downloads: path, source });
    }
  }

  file(name: string, lines: string[]): void {
    if (lines.length > 0) this.found.files[name] = `${lines.join("\n")}\n`;
  }
}

function hostOf(url: string): string {
  const { hostname, port, protocol } = new URL(url);
  return `${hostname}:${port || (protocol === "http:" ? 80 : 443)}`;
}

const basic = (login: string) => `Basic ${Buffer.from(login).toString("base64")}`;

const pairsOf = (text: string) =>
  [...text.matchAll(/^[ \t]*([^\s#;=]+)[ \t]*=[ \t]*(.*?)[ \t]*$/gm)].map(
    ([, key = "", value = ""]) => [key, value.replace(/^(["'])(.*)\1$/, "$2")] as const,
  );

function npm(reader: Reader): void {
  const { env, found } = reader;
  const file = env.npm_config_userconfig ?? env.NPM_CONFIG_USERCONFIG ?? ".npmrc";
  // A comment may follow a value that has no quotes.
  const settings = new Map(pairsOf(reader.text(file).replace(/^([^\n"']*?)(?<!\\)[;#].*$/gm, "$1")));
  const filled = (key: string) => settings.get(key)?.replace(/\$\{(\w+)\??\}/g, (_, name) => env[name] ?? "");
  const kept = [...settings.keys()].filter((key) => NPM_KEYS.test(key));
  reader.file(
    ".npmrc",
    kept.map((key) => `${key}=${reader.urls(filled(key) ?? "", file)}`),
  );
  for (const key of settings.keys()) {
    const [, place, kind] = /^(\/\/.+):(_authToken|_auth|_password)$/.exec(key) ?? [];
    const secret = filled(key);
    if (!place || !secret || !URL.canParse(`http:${place}`)) continue;
    const url = `${found.hosts.includes(hostOf(`http:${place}`)) ? "http" : "https"}:${place}`;
    const login = basic(`${filled(`${place}:username`)}:${Buffer.from(secret, "base64")}`);
    reader.token(url, kind === "_authToken" ? `Bearer ${secret}` : kind === "_auth" ? `Basic ${secret}` : login, file);
  }
}

function pip(reader: Reader): void {
  const sections = new Map<string, Map<string, string>>();
  for (const file of [".pip/pip.conf", reader.inConfig("pip/pip.conf"), reader.env.PIP_CONFIG_FILE ?? []].flat()) {
    // A colon may stand for the equals sign, and a value goes on over indented lines.
    const text = reader
      .text(file)
      .replace(/^\s*[#;].*$/gm, "")
      .replace(/^([\w-]+)[ \t]*:/gm, "$1 =")
      .replace(/\n[ \t]+(?![\w-]+ *=)/g, " ");
    for (const [, name = "", body = ""] of text.matchAll(/^\[(\w+)\]((?:\n(?!\[).*)*)/gm)) {
      for (const [key, value] of pairsOf(body).filter(([key]) => PIP_KEYS.test(key))) {
        sections.set(name, (sections.get(name) ?? new Map()).set(key, reader.urls(value, file)));
      }
    }
  }
  const lines = [...sections].flatMap(([name, pairs]) => [`[${name}]`, ...[...pairs].map((pair) => pair.join(" = "))]);
  reader.file(".config/pip/pip.conf", lines);
}

function go(reader: Reader): void {
  const file = reader.env.GOENV || reader.inConfig("go/env");
  for (const [name, value] of pairsOf(reader.text(file))) {
    if (VARIABLES.test(name)) reader.found.environment[name] ??= reader.urls(value, file);
  }
}

function cargo(reader: Reader): void {
  const { env, found } = reader;
  const load = (name: string) => {
    const file = join(env.CARGO_HOME || ".cargo", name);
    try {
      return { file: `${file}.toml`, settings: Object(parse(reader.text(file) || reader.text(`${file}.toml`))) };
    } catch {
      return { file, settings: {} };
    }
  };
  const [config, credentials] = [load("config"), load("credentials")];
  const carried = (table: object = {}): Record<string, unknown> =>
    Object.fromEntries(
      Object.entries(table).flatMap(([key, value]): [string, unknown][] => {
        if (typeof value === "object") return [[key, carried(value)]];
        return CARGO_KEYS.test(key) ? [[key, reader.urls(String(value), config.file)]] : [];
      }),
    );
  const { registries = {}, source = {}, registry = {} } = config.settings;
  const kept = carried({ registries, source, registry });
  for (const [name, { index, token: own }] of Object.entries<{ index?: string; token?: string }>(registries)) {
    const variable = `CARGO_REGISTRIES_${name.toUpperCase().replaceAll("-", "_")}_TOKEN`;
    const token = env[variable] ?? credentials.settings.registries?.[name]?.token ?? own;
    const url = String(index).replace(/^sparse\+/, "");
    if (typeof token !== "string" || !/^https?:/.test(url) || !URL.canParse(url)) continue;
    reader.token(url, token, env[variable] ? variable : credentials.file, "/");
    found.environment[variable] = PLACEHOLDER;
    found.environment.CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS = "cargo:token";
  }
  if (Object.keys({ ...registries, ...source }).length > 0) reader.file(".cargo/config.toml", [stringify(kept)]);
}

/** Pip and Go look here for a registry's login. Those of other hosts are left alone. */
function netrc(reader: Reader): void {
  const { hosts, tokens } = reader.found;
  for (const entry of reader.text(".netrc").split(/\b(?=machine\s|default\s)/)) {
    const [machine, login, password] = ["machine", "login", "password"].map(
      (word) => new RegExp(`(?:^|\\s)${word}\\s+(\\S+)`).exec(entry)?.[1],
    );
    for (const host of new Set(hosts.filter((host) => host.startsWith(`${machine}:`)))) {
      if (password && !tokens.some((token) => token.host === host))
        reader.token(`https://${host}`, basic(`${login ?? ""}:${password}`), ".netrc");
    }
  }
}
