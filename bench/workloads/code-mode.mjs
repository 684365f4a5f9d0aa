// Input tokens to move a table of 10,000 rows between two of 300 tools, by direct calls and by a script.

import assert from "node:assert/strict";
import { agent, codeMode, open, tool } from "../../dist/index.js";
import { scriptedModel } from "../../dist/testing/index.js";

const ROWS = 10_000;
/** As large as fits under the cap on a result, which favours direct calls: fewer steps send less. */
const PAGE = 500;
const BYTES_PER_TOKEN = 4;

const table = Array.from({ length: ROWS }, (_, id) => ({ id, name: `Customer ${id}`, total: (id * 37) % 1000 }));
const fields = (properties) => ({ type: "object", properties, required: Object.keys(properties) });

function toolsWritingTo(saved) {
  const others = Array.from({ length: 298 }, (_, index) => {
    const [verb, noun] = [["get", "update", "delete"][index % 3], ["ticket", "invoice", "event", "page"][index % 4]];
    const input = fields({ id: { type: "string", description: `The ${noun}'s id.` } });
    return tool({ name: `app${index}_${verb}_${noun}`, description: `Can ${verb} one ${noun}.`, input, run() {} });
  });
  const read = tool({
    name: "sheet_read_rows",
    description: `Read up to ${PAGE} rows of the sheet, as a list.`,
    input: fields({ offset: { type: "integer" } }),
    readOnly: true,
    run: ({ offset }) => table.slice(offset, offset + PAGE),
  });
  const insert = tool({
    name: "database_insert_rows",
    description: "Insert rows into the database.",
    input: fields({ rows: { type: "array", items: { type: "object" } } }),
    run: ({ rows }) => saved.push(...rows),
  });
  return [...others, read, insert];
}

const reading = (page) => ({ name: "sheet_read_rows", input: { offset: page * PAGE } });

/** The best that direct calls can do: read every page in one step, and write them all in the next. */
function direct({ step, results }) {
  if (step === 0) return Array.from({ length: ROWS / PAGE }, (_, page) => reading(page));
  if (step === 1) return results.map((rows) => ({ name: "database_insert_rows", input: { rows: JSON.parse(rows) } }));
}

function scripted({ step, results }) {
  if (step === 0) return [{ name: "find_tools", input: { query: "read sheet rows, insert into database" } }];
  if (step > 1) return;
  assert.match(results[0], /sheet_read_rows\(/);
  assert.match(results[0], /database_insert_rows\(/);
  const code = `for (let offset = 0; ; offset += ${PAGE}) {
    const rows = await tools.sheet_read_rows({ offset });
    if (!rows.length) return offset;
    await tools.database_insert_rows({ rows });
  }`;
  return [{ name: "run_code", input: { code } }];
}

async function inputTokens(plan, equip) {
  const saved = [];
  let bytes = 0;
  const inner = scriptedModel((request) => {
    const calls = plan(request);
    return calls ? { calls } : { text: "Moved." };
  });
  const reply = (prompt, options) => {
    bytes += Buffer.byteLength(JSON.stringify([prompt.setup, prompt.messages]));
    return inner.reply(prompt, options);
  };
  const runtime = await open({ store: ":memory:" });
  const mover = agent({ name: "mover", model: { ...inner, reply }, ...equip({ tools: toolsWritingTo(saved) }) });
  await runtime.session(mover, "move").run("Copy the sheet into the database.");
  await runtime.close();
  assert.deepEqual(saved, table);
  return Math.ceil(bytes / BYTES_PER_TOKEN);
}

const baseline = await inputTokens(direct, (tools) => tools);
const tokens = await inputTokens(scripted, codeMode);
const saving = `${(100 * (1 - tokens / baseline)).toFixed(2)}% fewer (target: at least 98%)`;
console.log(`Input tokens, at ${BYTES_PER_TOKEN} bytes a token, with a scripted model`);
console.log(`direct calls (baseline) ${String(baseline).padStart(9)}`);
console.log(`code mode               ${String(tokens).padStart(9)}  ${saving}`);
