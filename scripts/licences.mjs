import { readdirSync, readFileSync } from "node:fs";
import { resolve } from "node:path";

const PACKAGE = /^.*node_modules\/(@[^/]+\/)?[^/]+/;
/** Packages whose texts are elsewhere: with a sibling from the same repository, and beside code that was copied in. */
const ELSEWHERE = {
  "@ai-sdk/provider-utils": [
    resolve("node_modules/@ai-sdk/provider/LICENSE"),
    "src/to-json-schema/zod3-to-json-schema/LICENSE",
  ],
};

/** The licence and notices of each package that one of these files belongs to. */
export function licencesOf(files) {
  const folders = new Set(files.flatMap((file) => PACKAGE.exec(file)?.[0] ?? []));
  return [...new Set([...folders].map(licenceOf))].sort().join("\n\n");
}

function licenceOf(folder) {
  const { name, version, license, author } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const files =
    ELSEWHERE[name] ?? readdirSync(folder).filter((file) => /^(licen[cs]e|notice|copying|third.?party)/i.test(file));
  const texts = files.map((file) => readFileSync(resolve(folder, file), "utf8").trim());
  if (texts.length === 0) {
    if (license !== "MIT") throw new Error(`${name} ships no licence text, so it cannot be built in. Depend on it.`);
    const holder = author?.name ?? author ?? `the authors of ${name}`;
    texts.push(readFileSync("LICENSE", "utf8").replace(/^Copyright .*/m, `Copyright (c) ${holder}`));
  }
  return [`== ${name} ${version} (${license})`, ...texts].join("\n\n");
}
