import { writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { expect } from "vitest";
import { registriesOf } from "../../src/sandbox/registries.ts";
import { test } from "../support/world.ts";

test("a password with a comma in it stays out of the sandbox, and goes whole to the proxy", () => {
  const { environment, tokens } = registriesOf(homedir(), {
    GOPROXY: "https://one.example,https://me:made,up'word@two.example/go|direct",
  });
  expect(environment).toEqual({ GOPROXY: "https://one.example,https://two.example/go|direct" });
  expect(tokens).toMatchObject([{ host: "two.example:443", value: `Basic ${btoa("me:made,up'word")}` }]);
});

test("a comment after a value in .npmrc is no part of it", ({ world }) => {
  const lines = [
    "registry=https://one.example/;ours",
    "//one.example/:_authToken=made-up # it's good until May",
    '//two.example/:_authToken="made#up"',
  ];
  writeFileSync(world.path(".npmrc"), lines.join("\n"));
  const { files, tokens } = registriesOf(world.workspace, {});
  expect(files[".npmrc"]).toBe("registry=https://one.example/\n");
  expect(tokens.map(({ value }) => value)).toEqual(["Bearer made-up", "Bearer made#up"]);
});

test("pip's settings may be written with colons", ({ world }) => {
  const file = world.path("pip.conf");
  writeFileSync(file, "[global]\nindex-url: https://one.example/simple?a=b\ntrusted-host:\n  localhost:8080\n");
  expect(registriesOf(world.workspace, { PIP_CONFIG_FILE: file }).files[".config/pip/pip.conf"]).toBe(
    "[global]\nindex-url = https://one.example/simple?a=b\ntrusted-host = localhost:8080\n",
  );
});
