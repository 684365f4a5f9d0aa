import { homedir } from "node:os";
import { expect, test } from "vitest";
import { registriesOf } from "../../src/sandbox/registries.ts";

test("a password with a comma in it stays out of the sandbox, and goes whole to the proxy", () => {
  const { environment, tokens } = registriesOf(homedir(), {
    GOPROXY: "https://one.example,https://me:made,up'word@two.example/go|direct",
  });
  expect(environment).toEqual({ GOPROXY: "https://one.example,https://two.example/go|direct" });
  expect(tokens).toMatchObject([{ host: "two.example:443", value: `Basic ${btoa("me:made,up'word")}` }]);
});
