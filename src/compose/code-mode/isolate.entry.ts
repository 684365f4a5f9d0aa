// Runs one script in QuickJS, on its own thread. Each input message gets one output message.

import { parentPort, workerData } from "node:worker_threads";
import release from "@jitl/quickjs-wasmfile-release-sync";
import wasm from "@jitl/quickjs-wasmfile-release-sync/wasm";
import {
  newQuickJSWASMModuleFromVariant,
  newVariant,
  type QuickJSContext,
  type QuickJSHandle,
  type QuickJSSyncVariant,
} from "quickjs-emscripten-core";
import { argumentsOf, guest, type HostFunctions } from "./guest.ts";
import type { LimitName, ScriptEnd, ScriptInput, ScriptJob, ScriptOutput } from "./protocol.ts";

/** Node has this global, but only the browser's types describe it. */
declare const WebAssembly: {
  Memory: new (pages: { initial: number; maximum: number }) => { grow(pages: number): number };
};

const PAGE = 65_536;
/** What the build of QuickJS starts with. */
const INITIAL_PAGES = 256;
const STACK_BYTES = 1_000_000;
/** The most characters that a script can print, and the most that it can return. */
const MAX_OUTPUT = 25_000;

const job: ScriptJob = workerData;
let output: ScriptOutput = { requests: [], printed: "" };
const used = { calls: 0, input: 0, printed: 0 };
let now = 0;
let outOfMemory = false;

// QuickJS reads the time and the zone from this thread's `Date`. Neither may differ on replay.
Date.now = () => now;
Date.prototype.getTimezoneOffset = () => 0;

function end(ending: ScriptEnd): void {
  output.ending ??= ending;
}

/** Ends this thread at once, since the script could catch an error. */
function exceed(bound: LimitName): never {
  parentPort?.postMessage({
    requests: [],
    printed: output.printed,
    ending: { exceeded: bound },
  } satisfies ScriptOutput);
  process.exit();
}

const shortened = (text: string, room: number) =>
  text.length > room ? `${text.slice(0, room).toWellFormed()}\n[Cut at ${MAX_OUTPUT} characters.]\n` : text;

const hostFunctions: HostFunctions = {
  request(json, tool) {
    used.input += json.length;
    if (++used.calls > job.calls) exceed("calls");
    if (used.input > job.memory) exceed("input");
    output.requests.push({ id: used.calls, tool, json });
    return used.calls;
  },
  print(text) {
    if (used.printed <= MAX_OUTPUT) output.printed += shortened(text, MAX_OUTPUT - used.printed);
    used.printed += text.length;
  },
  returned: (text) => end({ returned: shortened(text, MAX_OUTPUT) }),
  threw: (text) => end({ threw: shortened(text, MAX_OUTPUT) }),
};

/** QuickJS's own limit misses some allocations, so the bound is on the WebAssembly memory that holds all of it. */
function boundedMemory() {
  const memory = new WebAssembly.Memory({ initial: INITIAL_PAGES, maximum: Math.floor(job.memory / PAGE) });
  const grow = memory.grow.bind(memory);
  // The allocator retries with less after a failure, so only its last attempt counts.
  memory.grow = (pages: number) => {
    outOfMemory = true;
    const before = grow(pages);
    outOfMemory = false;
    return before;
  };
  return memory;
}

async function createContext(): Promise<QuickJSContext> {
  const variant = newVariant(release as never as QuickJSSyncVariant, {
    wasmMemory: boundedMemory(),
    wasmBinary: wasm.buffer,
  });
  const runtime = (await newQuickJSWASMModuleFromVariant(variant)).newRuntime();
  runtime.setMaxStackSize(STACK_BYTES);
  runtime.setInterruptHandler(() => outOfMemory);
  return runtime.newContext();
}

/** Starts the script, and returns the function that settles its requests. */
function start(vm: QuickJSContext): QuickJSHandle {
  const script = vm.unwrapResult(vm.evalCode(`(async () => {${job.code}\n})`, "script.js", { type: "global" }));
  const handles = vm.newObject();
  for (const [name, hostFunction] of Object.entries(hostFunctions)) {
    const handle = vm.newFunction(name, (text, tool) => {
      const id = hostFunction(
        vm.getString(text),
        tool && vm.typeof(tool) === "string" ? vm.getString(tool) : undefined,
      );
      return typeof id === "number" ? vm.newNumber(id) : undefined;
    });
    vm.setProp(handles, name, handle);
  }
  const source = `(host, script) => (${guest})(host, ${JSON.stringify(job.tools)}, [${job.seed}], script)`;
  const begin = vm.unwrapResult(vm.evalCode(source, "guest.js", { type: "global" }));
  return vm.unwrapResult(vm.callFunction(begin, vm.undefined, handles, script));
}

function call(vm: QuickJSContext, callee: QuickJSHandle, values: (string | number | undefined)[]): void {
  const handles = values.map((value) => {
    if (value === undefined) return vm.undefined;
    return typeof value === "number" ? vm.newNumber(value) : vm.newString(value);
  });
  if (outOfMemory) return;
  vm.unwrapResult(vm.callFunction(callee, vm.undefined, handles)).dispose();
  for (const handle of handles) handle.dispose();
}

function endingOf(error: unknown): ScriptEnd {
  if (error instanceof RangeError) return { exceeded: "stack" };
  const { lineNumber } = ((error as Error).cause ?? {}) as { lineNumber?: number };
  return { threw: shortened(`${error}${lineNumber ? ` (line ${lineNumber})` : ""}`, MAX_OUTPUT) };
}

void createContext().then((vm) => {
  let settle: QuickJSHandle | undefined;
  parentPort?.on("message", (input: ScriptInput) => {
    now = input.now;
    try {
      settle ??= start(vm);
      if (input.outcome) call(vm, settle, argumentsOf(input.outcome));
      if (!outOfMemory) vm.unwrapResult(vm.runtime.executePendingJobs());
    } catch (error) {
      end(endingOf(error));
    }
    if (outOfMemory) exceed("memory");
    parentPort?.postMessage(output);
    output = { requests: [], printed: "" };
  });
  parentPort?.postMessage("ready");
});
