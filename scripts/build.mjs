// Bundles each entry point, sharing chunks between them: a few large files load faster than many small ones.
// A package that is not among the dependencies in package.json is built in, with only what is used of it.

import { hash } from "node:crypto";
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { basename, dirname, resolve } from "node:path";
import { build } from "esbuild";
import { globSync } from "tinyglobby";
import { buildCommand } from "./build-command.mjs";
import { forBundlers, writeAsModule, writeRequireShim } from "./bundlers.mjs";
import { buildDeclarations } from "./declarations.mjs";
import { fewChunks } from "./few-chunks.mjs";
import { licencesOf } from "./licences.mjs";

const manifest = JSON.parse(readFileSync("package.json", "utf8"));
const { dependencies, optionalDependencies, peerDependencies } = manifest;

// What `import "perdure"`, `open`, a request and a command that runs a session load.
const GROUPS = [
  { root: "src/index.ts", users: /^src\// },
  { root: "src/runtime/runtime.ts", users: /^src\// },
  { root: "src/models/client.ts", users: /^src\/models/ },
  { root: "src/cli/commands/run.ts", users: /^src\/cli\/commands/ },
  { root: "src/coding/agent.ts", users: /^src\/coding/ },
];

/** Programs that are a page or two of ours around a large library. They are minified, and their functions keep their names. */
const MOSTLY_LIBRARY = "src/**/{fetch,otlp,pdf}.entry.ts";

const FOR_NODE = { bundle: true, platform: "node", target: "node20", metafile: true };
const SOURCE = {
  ...FOR_NODE,
  external: [...Object.keys({ ...dependencies, ...optionalDependencies, ...peerDependencies }), "#built/*"],
  // These two offer modules, though not to Node.
  alias: { "jsonc-parser": "jsonc-parser/lib/esm/main.js", yaml: "./node_modules/yaml/browser/index.js" },
  loader: { ".md": "text" },
  define: { VERSION: JSON.stringify(manifest.version) },
  legalComments: "none",
};

rmSync("dist", { recursive: true, force: true });
const builds = await Promise.all([
  buildModules(),
  buildCommand(SOURCE),
  buildClient(),
  buildPrograms(globSync("src/**/*.entry.ts", { ignore: MOSTLY_LIBRARY })),
  buildPrograms(globSync(MOSTLY_LIBRARY), { minify: true, keepNames: true, lineLimit: 500 }),
  buildConsole(),
]);
await buildSettingsSchema();
embedFiles();
const workflow = await bundledWorkflow("src/cluster/workflow.ts");
copyFileSync(workflow, "dist/programs/workflow.js");
const inputs = builds.flatMap(({ metafile }) =>
  Object.values(metafile.outputs).flatMap(({ inputs }) => Object.keys(inputs)),
);
writeFileSync("dist/LICENSES.txt", licencesOf([...inputs, ...inputsOfWorkflow(workflow)]));
// Only a package needs declarations, and they take most of the time.
if (process.argv.includes("--types")) buildDeclarations(manifest.exports);

async function buildModules() {
  const options = {
    ...SOURCE,
    format: "esm",
    outbase: "src",
    outdir: "dist",
    splitting: true,
    chunkNames: "chunks/[name]-[hash]",
    write: false,
  };
  const built = await build({
    ...options,
    entryPoints: globSync([
      "src/index.ts",
      "src/{coding,testing,mcp,observe,cluster,server}/index.ts",
      "src/cli/main.ts",
      "src/host/agent-module.ts",
      "src/runtime/import.ts",
      "src/coding/tools/screen.ts",
      "src/models/ai-sdk/google.ts",
      "src/cli/commands/*.ts",
      "src/cli/demo/agent.ts",
    ]),
    plugins: [await fewChunks(GROUPS, options)],
  });
  // esbuild has every file import its own small functions, whether it uses one or not. They come from no input.
  const [own = ""] =
    Object.entries(built.metafile.outputs).find(
      ([, { inputs, entryPoint }]) => !entryPoint && Object.keys(inputs).length === 0,
    ) ?? [];
  const needless = new RegExp(`^import "[^"]*/${basename(own)}";\\n`, "m");
  for (const { path, text } of built.outputFiles) {
    // Its named exports would all be undefined, and only in the build.
    if (/^export default require_/m.test(text)) throw new Error(`${path} is CommonJS, so import it statically.`);
    mkdirSync(dirname(path), { recursive: true });
    const code = forBundlers(withoutFacades(text.replace(needless, "")), Object.keys(peerDependencies));
    writeFileSync(path, code, { mode: text.startsWith("#!") ? 0o755 : 0o644 });
  }
  return built;
}

/**
 * To import one of its own modules, Node reads every property of it, and many of those load more: for `node:http`, the
 * whole of `fetch`. Asking for the module loads only that. It also gives CommonJS libraries what they `require`.
 */
function withoutFacades(code) {
  const declarations = [];
  const rest = code
    .replace(/^import ([\w$*\s,{}]+?) from ("node:[\w/]+");\n/gm, (_, clause, name) => {
      const patterns = clause.match(/\{[^}]*\}|[\w$]+(?=,|$)/g).map((pattern) => pattern.replaceAll(" as ", ": "));
      declarations.push(
        ...patterns.map((pattern) => `const ${pattern} = globalThis.process.getBuiltinModule(${name});\n`),
      );
      return "";
    })
    .replace(/\b__require\((?=")/g, "globalThis.process.getBuiltinModule(");
  // Like the imports that they replace, they come before all code.
  return rest.replace(/^(#!.*\n)?/, (line) => line + declarations.join(""));
}

/** Editors check a settings file against this. It comes from the shape that reads the file, so the two agree. */
async function buildSettingsSchema() {
  const { outputFiles } = await build({
    ...SOURCE,
    entryPoints: ["src/settings/settings.ts"],
    external: [],
    write: false,
    format: "cjs",
  });
  const module = {};
  new Function("module", "require", outputFiles[0].text)(module, process.getBuiltinModule);
  const header = { $schema: "http://json-schema.org/draft-07/schema#", title: "Perdure's settings" };
  const schema = { ...header, allowComments: true, allowTrailingCommas: true, ...module.exports.SETTINGS.schema };
  writeFileSync("dist/settings.schema.json", `${JSON.stringify(schema, undefined, 2)}\n`);
}

/** The client must run in a browser, so it shares no chunk with the rest. */
function buildClient() {
  const entryPoints = ["src/client/index.ts"];
  return build({ entryPoints, outdir: "dist/client", bundle: true, format: "esm", target: "es2023", metafile: true });
}

/** Programs that run in another process, perhaps on another machine, are one file each with nothing to resolve. */
function buildPrograms(entryPoints, options) {
  return build({
    ...FOR_NODE,
    ...options,
    entryPoints,
    entryNames: "[name]",
    outdir: "dist/programs",
    outExtension: { ".js": ".cjs" },
    loader: { ".wasm": "binary" },
    // QuickJS and PDF.js ask where they are, though they read nothing from there.
    define: { "import.meta.url": JSON.stringify("file:///program.js") },
    logOverride: { "empty-import-meta": "silent" },
    format: "cjs",
  });
}

/** What the library itself runs or serves. The sandbox's programs stay files, since other processes start them. */
function embedFiles() {
  for (const name of ["isolate", "otlp", "pdf"]) {
    writeAsModule(name, readFileSync(`dist/programs/${name}.entry.cjs`, "utf8"));
    rmSync(`dist/programs/${name}.entry.cjs`);
  }
  const pages = readdirSync("dist/console").map((name) => [name, readFileSync(`dist/console/${name}`, "utf8")]);
  writeAsModule("console", JSON.stringify(Object.fromEntries(pages)));
  rmSync("dist/console", { recursive: true });
  writeRequireShim();
}

/** The console is one script and one style sheet. */
function buildConsole() {
  return build({
    entryPoints: ["console/main.tsx", "console/styles/main.css", "console/*.html", "console/icon.svg"],
    entryNames: "[name]",
    outdir: "dist/console",
    loader: { ".html": "copy", ".svg": "copy" },
    bundle: true,
    minify: true,
    format: "esm",
    metafile: true,
  });
}

/** Temporal's own bundler takes seconds, so what it makes is kept until the workflow or Temporal changes. */
async function bundledWorkflow(source) {
  const inputs = [source, "node_modules/@temporalio/worker/package.json"].map((path) => readFileSync(path, "utf8"));
  const kept = `node_modules/.cache/workflow-${hash("sha256", inputs.join(""))}.js`;
  if (existsSync(kept)) return kept;
  const { bundleWorkflowCode, DefaultLogger } = await import("@temporalio/worker");
  const { code } = await bundleWorkflowCode({ workflowsPath: resolve(source), logger: new DefaultLogger("ERROR") });
  // The worker insists on a source map. A full one is most of the bundle's size, and names this machine's folders.
  const map = btoa(JSON.stringify({ version: 3, sources: [], names: [], mappings: "" }));
  mkdirSync("node_modules/.cache", { recursive: true });
  writeFileSync(`${kept}.${process.pid}`, code.replace(/(sourceMappingURL=data:\S*?base64,)\S*\s*$/, `$1${map}`));
  renameSync(`${kept}.${process.pid}`, kept);
  return kept;
}

/** Temporal's bundler heads each module with its path. */
function inputsOfWorkflow(bundle) {
  return readFileSync(bundle, "utf8").match(/(?<=^\/\*\*\*\/ ".*)node_modules\/[^"]+/gm) ?? [];
}
