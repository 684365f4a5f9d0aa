// The kinds of single value that settings are made of.

import { resolve } from "node:path";
import { milliseconds } from "../core/duration.ts";
import { readHostPattern } from "../policy/host.ts";
import { parseRule } from "../policy/permission.ts";
import { expandHome } from "./paths.ts";
import { scalar } from "./schema.ts";

/** Text that is not blank, and that `parse` accepts. */
const textOf = <T>(what: string, parse: (text: string, folder: string) => T | undefined) =>
  scalar(what, { type: "string", pattern: "\\S" }, (value, { folder }) =>
    typeof value === "string" && value.trim() ? parse(value.trim(), folder) : undefined,
  );

const numberOf = (what: string, schema: Record<string, unknown>, test: (value: number) => boolean) =>
  scalar(what, schema, (value) =>
    typeof value === "number" && Number.isFinite(value) && test(value) ? value : undefined,
  );

const pathFrom = (text: string, folder: string) => resolve(folder, expandHome(text));

export const anyText = scalar("text in quotes", { type: "string" }, (value) =>
  typeof value === "string" ? value : undefined,
);
export const text = textOf("text in quotes that is not blank", (value) => value);
export const flag = scalar("true or false", { type: "boolean" }, (value) =>
  typeof value === "boolean" ? value : undefined,
);
export const amount = numberOf(
  "a number of 0 or more, without quotes",
  { type: "number", minimum: 0 },
  (value) => value >= 0,
);
export const count = numberOf(
  "a whole number above 0, without quotes",
  { type: "integer", minimum: 1 },
  (value) => Number.isInteger(value) && value > 0,
);
export const path = textOf("a path", pathFrom);
export const rule = textOf('a rule such as "bash(npm test *)"', (value) => parseRule(value).text);
export const url = textOf("a URL that starts with http:// or https://", (value) =>
  /^https?:\/\//i.test(value) && (URL.canParse(value) || value.includes("${")) ? value : undefined,
);
/** A URL, which may start with a variable. */
export const urlOrVariable = textOf("a URL that starts with http:// or https://", (value) =>
  /^(https?:\/\/|\$\{)/i.test(value) && (URL.canParse(value) || value.includes("${")) ? value : undefined,
);
export const pathOrVariable = textOf("a path", (value, folder) =>
  value.startsWith("${") ? value : pathFrom(value, folder),
);
/** An argument or a variable for a program. People write ports and booleans without quotes. */
export const stringLike = scalar("text in quotes", { type: ["string", "number", "boolean"] }, (value) =>
  value === null ? undefined : String(value),
);
export const storeAddress = textOf("a path or a postgres:// URL", (value, folder) =>
  /^(postgres(ql)?:\/\/|:memory:$|\$\{)/.test(value) ? value : pathFrom(value, folder),
);
export const host = textOf('a host such as "example.com", "*.example.com" or "127.0.0.1:8080"', (value) =>
  readHostPattern(value) ? value.toLowerCase() : undefined,
);

const NUMBER_OR_TEXT = { type: ["number", "string"] };

/** In milliseconds. */
export const duration = scalar('milliseconds, or text such as "90s"', NUMBER_OR_TEXT, (value) =>
  typeof value === "number" || typeof value === "string" ? milliseconds(value) || undefined : undefined,
);

/** In bytes. */
export const size = scalar('bytes, or text such as "512MB" or "4GB"', NUMBER_OR_TEXT, (value) => {
  const [, number, unit = ""] = /^(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?$/.exec(String(value).trim().toLowerCase()) ?? [];
  return Math.round(Number(number) * 1024 ** ["", "k", "m", "g", "t"].indexOf(unit)) || undefined;
});
