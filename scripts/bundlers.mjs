// What it takes for a user's bundler to make one working file of the package, as a module or as CommonJS.

import { mkdirSync, writeFileSync } from "node:fs";

/** They hold binaries, so they have to stay in `node_modules`. */
const NATIVE = /^(@vscode\/ripgrep|@temporalio\/)/;
/** They call `require`, which a bundle that is a module does not have. */
const COMMONJS = /^import .*"(ws|pg|node-forge|https-proxy-agent)";$/m;
const OWN_URL = '(import.meta.url ?? globalThis.process.getBuiltinModule("node:url").pathToFileURL(__filename).href)';
const IGNORE = "/* webpackIgnore: true */ /* turbopackIgnore: true */";

/** A file that is read at run time becomes a module of text, which `#built/*` in package.json names. */
export function writeAsModule(name, text) {
  mkdirSync("dist/built", { recursive: true });
  writeFileSync(`dist/built/${name}.cjs`, `module.exports = ${JSON.stringify(text)};\n`);
}

/** Only a bundler asks for the "module" condition, so Node itself gets the empty one. */
export function writeRequireShim() {
  mkdirSync("dist/built", { recursive: true });
  writeFileSync("dist/built/empty.js", "");
  const shim = `globalThis.require ??= globalThis.process.getBuiltinModule("node:module").createRequire(${OWN_URL});\n`;
  writeFileSync("dist/built/require.js", shim);
}

/** One of the package's modules. A bundler must not stop at an optional package that is not installed. */
export function forBundlers(code, optional) {
  const changed = code.replaceAll("import.meta.url", OWN_URL).replace(/\bimport\("([^".#][^"]*)"\)/g, (whole, name) => {
    if (NATIVE.test(name)) return `import(${IGNORE} String("${name}"))`;
    const isOptional = optional.some((one) => name === one || name.startsWith(`${one}/`));
    return isOptional ? `import(${IGNORE} "${name}").catch((error) => Promise.reject(error))` : whole;
  });
  return changed.replace(COMMONJS, (line) => `import "#require";\n${line}`);
}
