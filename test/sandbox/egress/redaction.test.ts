import fc from "fast-check";
import { expect, test } from "vitest";
import { createRedactor, secretsOf } from "../../../src/sandbox/egress/redaction.ts";

const SECRET = 'sk/live+"9f8 e7$&d6?>~c5';
const redactor = createRedactor([SECRET, undefined, "", "short"]);

test.each([
  SECRET,
  encodeURIComponent(SECRET),
  new URLSearchParams({ key: SECRET }).toString().slice(4),
  JSON.stringify(SECRET).slice(1, -1),
  Buffer.from(SECRET).toString("hex"),
])("hides %s", (form) => expect(redactor.redact(`a ${form} short`)).toBe("a [redacted] short"));

test.each(["", "u", "u:", "user:"])("hides a secret that follows %j inside base64", (before) => {
  for (const encoding of ["base64", "base64url"] as const) {
    const encoded = Buffer.from(`${before}${SECRET}\n`).toString(encoding);
    expect(redactor.redact(encoded)).toMatch(/^.{0,7}\[redacted\].{0,5}$/);
  }
});

test("a credential's token and a Basic password are secrets of their own", () => {
  const values = ["Bearer token-12345", `Basic ${btoa("ann:password-12345")}`];
  const { redact } = createRedactor(secretsOf(values.map((value) => ({ value }))));
  expect(redact("token-12345 password-12345 ann Bearer")).toBe("[redacted] [redacted] ann Bearer");
});

test("a stream holds back only what may begin a secret", () => {
  const stream = redactor.stream();
  expect([stream.push("done.\n"), stream.push("key: sk/li"), stream.end()]).toEqual(["done.\n", "key: ", "sk/li"]);
});

test("a stream gives what the whole text would, however it is cut", () => {
  const secrets = ["abababab", "ababababcd", "cdabcdab"];
  const { redact, stream } = createRedactor(secrets);
  const pieces = fc.array(fc.constantFrom("a", "b", "ab", "abab", "cd", "c", " ", ...secrets), { size: "medium" });
  const property = fc.property(pieces, (all) => {
    const live = stream();
    expect(all.map((piece) => live.push(piece)).join("") + live.end()).toBe(redact(all.join("")));
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
