/** Hides secrets in text that comes in pieces. It holds back only what could be the start of one. */
export interface RedactingStream {
  push(text: string): string;
  /** Gives what was held back. */
  end(): string;
}

export interface Redactor {
  redact(text: string): string;
  /** For the two sides of a gap in a text: hides what is left of a secret that the gap has cut. */
  beforeCut(text: string): string;
  afterCut(text: string): string;
  stream(): RedactingStream;
}

/** Shorter values, such as the placeholder keys of local servers, occur in ordinary text too often. */
const MIN_SECRET_LENGTH = 8;
/** Fewer characters than this match the edge of some secret by chance. */
const MIN_FRAGMENT_LENGTH = 4;

/** Replaces secrets with `[redacted]`, whether plain or in base64, hex, a URL or a JSON string. */
export function createRedactor(secrets: Iterable<string | undefined>): Redactor {
  return redactorOf(formsOfAll(secrets), () => "[redacted]");
}

/** As `createRedactor`, for bytes read as Latin-1. It writes an asterisk for each byte, so that lengths stay true. */
export function createByteRedactor(secrets: Iterable<string | undefined>): Redactor {
  const forms = formsOfAll(secrets).map((form) => Buffer.from(form).toString("latin1"));
  return redactorOf(forms, (found) => "*".repeat(found.length));
}

/** What to redact for these credentials: each whole value, its token without the scheme, and a Basic password. */
export function secretsOf(credentials: readonly { value: string }[]): string[] {
  return credentials.flatMap(({ value }) => {
    const [, scheme, token] = /^(\S+) +(\S+)$/.exec(value.trim()) ?? [];
    if (!token) return [value];
    if (scheme?.toLowerCase() !== "basic") return [value, token];
    const pair = Buffer.from(token, "base64").toString();
    // Some services take the key as the user's name, with no password.
    return [value, token, pair, pair.slice(pair.indexOf(":") + 1) || pair.slice(0, -1)];
  });
}

function formsOfAll(secrets: Iterable<string | undefined>): string[] {
  const kept = [...secrets].map((secret) => secret?.trim() ?? "").filter(({ length }) => length >= MIN_SECRET_LENGTH);
  return [...new Set(kept.flatMap(formsOf))];
}

function formsOf(secret: string): string[] {
  const bytes = Buffer.from(secret);
  const hex = bytes.toString("hex");
  const json = JSON.stringify(secret).slice(1, -1);
  const component = encodeURIComponent(secret.toWellFormed());
  const inUrl = [component, component.replaceAll("%2F", "/"), new URLSearchParams({ "": secret }).toString().slice(1)];
  const base64 = [0, 1, 2].map((offset) => base64At(offset, bytes));
  return [
    ...[secret, hex, hex.toUpperCase(), json, json.replaceAll("/", "\\/")],
    ...inUrl.flatMap((form) => [form, form.replace(/%../g, (code) => code.toLowerCase())]),
    ...base64.flatMap((form) => [form, form.replaceAll("+", "-").replaceAll("/", "_")]),
    // As the `base64` program prints it.
    base64At(0, bytes).replace(/.{76}(?=.)/g, "$&\n"),
  ];
}

/** The characters that these bytes alone decide, when `offset` other bytes come first in their group of three. */
function base64At(offset: number, bytes: Buffer): string {
  const encoded = Buffer.concat([Buffer.alloc(offset), bytes]).toString("base64");
  return encoded.slice(Math.ceil((offset * 4) / 3), Math.floor(((offset + bytes.length) * 4) / 3));
}

function redactorOf(unsorted: string[], mask: (found: string) => string): Redactor {
  const forms = unsorted.toSorted((a, b) => b.length - a.length);
  const longest = forms[0]?.length ?? 0;
  const pattern = new RegExp(forms.map((form) => form.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|"), "g");
  const redact = (text: string) => (longest ? text.replace(pattern, mask) : text);

  /** The first place, from `start` on, where a secret may have begun and not yet ended. */
  function unfinishedAt(text: string, start: number): number {
    for (let at = Math.max(start, text.length - longest + 1); at < text.length; at++) {
      const rest = text.slice(at);
      if (forms.some((form) => form.length > rest.length && form.startsWith(rest))) return at;
    }
    return text.length;
  }

  function beforeCut(text: string): string {
    const at = unfinishedAt(text, 0);
    return text.length - at < MIN_FRAGMENT_LENGTH ? text : text.slice(0, at) + mask(text.slice(at));
  }

  function afterCut(text: string): string {
    for (let end = Math.min(text.length, longest - 1); end >= MIN_FRAGMENT_LENGTH; end--) {
      const start = text.slice(0, end);
      if (forms.some((form) => form.endsWith(start))) return mask(start) + text.slice(end);
    }
    return text;
  }

  function stream(): RedactingStream {
    let held = "";
    return {
      push(piece) {
        if (!longest) return piece;
        const text = held + piece;
        let cut = unfinishedAt(text, 0);
        for (const { index, 0: found } of text.matchAll(pattern)) {
          if (index < cut && index + found.length > cut) cut = unfinishedAt(text, index + found.length);
        }
        held = text.slice(cut);
        return redact(text.slice(0, cut));
      },
      end() {
        const rest = held;
        held = "";
        return redact(rest);
      },
    };
  }

  return { redact, beforeCut, afterCut, stream };
}
