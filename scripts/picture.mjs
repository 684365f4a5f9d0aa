// Makes docs/images/terminal.svg from the screen of the built command, in tmux. Only the model is scripted.

import { execFile } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

const [COLUMNS, ROWS] = [92, 60];
const CELL = { width: 8.4, height: 19, margin: 18 };
const COLOURS = { 31: "#ff7b72", 32: "#7ee787", 33: "#e3b341", 34: "#79c0ff", 35: "#d2a8ff", 36: "#56d4dd" };

const FILES = {
  "shop/total.js": "export const total = (items) =>\n  items.reduce((sum, item) => sum + item.price, 0);\n",
  "shop/test.js": `import { total } from "./total.js";
const got = total([{ price: 5, count: 3 }]);
console.log(got === 15 ? "PASS: 3 at 5 make 15" : \`FAIL: 3 at 5 make \${got}\`);
process.exitCode = got === 15 ? 0 : 1;\n`,
  "shop/package.json": '{ "type": "module" }\n',
  ".perdure/config.json": '{ "permissions": { "ask": ["bash(git commit *)"] } }',
};
const REPLIES = [
  ["", "bash", { command: "node test.js" }],
  [
    "`total` ignores each item's count.",
    "edit",
    { path: "total.js", old_string: "price,", new_string: "price * item.count," },
  ],
  ["", "bash", { command: "node test.js" }],
  ["", "bash", { command: 'git commit -am "Count each item in the total"' }],
];

const server = createServer(async (request, response) => {
  if (request.method === "GET") return response.end('{"data":[{"id":"scripted","context_length":128000}]}');
  const { messages } = JSON.parse(await text(request));
  const [content, name, input] = REPLIES[messages.filter(({ role }) => role === "assistant").length];
  const call = { index: 0, id: "call", function: { name, arguments: JSON.stringify(input) } };
  const choices = [{ index: 0, delta: { content, tool_calls: [call] }, finish_reason: "tool_calls" }];
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(`data: ${JSON.stringify({ choices })}\n\ndata: [DONE]\n\n`);
});
await once(server.listen(0, "127.0.0.1"), "listening");

mkdirSync(join(homedir(), ".cache"), { recursive: true });
const home = mkdtempSync(join(homedir(), ".cache", "perdure-picture-"));
for (const [name, content] of Object.entries(FILES)) {
  mkdirSync(dirname(join(home, name)), { recursive: true });
  writeFileSync(join(home, name), content);
}
const options = { cwd: join(home, "shop"), env: { PATH: process.env.PATH, HOME: home, LANG: "C.UTF-8" } };
const tmux = async (...args) =>
  (await promisify(execFile)("tmux", ["-u", "-f", "/dev/null", "-S", join(home, "tmux"), ...args], options)).stdout;

try {
  const model = ["--model", "compatible/scripted", "--base-url", `http://127.0.0.1:${server.address().port}/v1`];
  const command = [process.execPath, resolve("dist/cli/main.js"), ...model, "--session", "fix-total"];
  await tmux("new-session", "-d", "-x", `${COLUMNS}`, "-y", `${ROWS}`, ...command, "Fix the failing test, and commit.");
  for (let tries = 0; !(await tmux("capture-pane", "-p")).includes("Yes, once"); tries++) {
    if (tries > 300) throw new Error(`The approval never came:\n${await tmux("capture-pane", "-p")}`);
    await sleep(100);
  }
  writeFileSync("docs/images/terminal.svg", pictureOf((await tmux("capture-pane", "-p", "-e")).trim()));
} finally {
  await tmux("kill-server");
  await promisify(execFile)(process.execPath, [resolve("dist/cli/main.js"), "daemon", "stop"], options);
  server.close();
  rmSync(home, { recursive: true, force: true, maxRetries: 10 });
}

function pictureOf(screen) {
  const style = {};
  const rows = screen.split("\n").map((line, row) => {
    const y = CELL.margin + (row + 0.75) * CELL.height;
    return `<text y="${y}">${spansOf(line, style)}</text>`;
  });
  const [width, height] = [COLUMNS * CELL.width, rows.length * CELL.height].map((size) =>
    Math.ceil(size + 2 * CELL.margin),
  );
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" font-family="Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="14" fill="#e6edf3">
<title>Perdure fixes a failing test, and asks before it commits</title>
<rect width="100%" height="100%" rx="8" fill="#0d1117"/>
${rows.join("\n")}
</svg>\n`;
}

/** tmux carries a style over from one line to the next, and so does `style`. */
function spansOf(line, style) {
  let column = 0;
  const spans = line.split("\x1b").map((piece, index) => {
    const [, codes = "", words] = index === 0 ? [piece, undefined, piece] : /^\[([\d;]*)m(.*)/.exec(piece);
    for (const code of codes.split(";").filter(Boolean).map(Number)) {
      if (code === 0 || code === 22) Object.assign(style, { bold: false, dim: false });
      if (code === 0 || code === 39 || COLOURS[code]) style.colour = COLOURS[code];
      if (code === 1 || code === 2) style[code === 1 ? "bold" : "dim"] = true;
    }
    const x = (CELL.margin + column * CELL.width).toFixed(1);
    column += words.length;
    const look = [
      style.colour && `fill="${style.colour}"`,
      style.bold && 'font-weight="bold"',
      style.dim && 'fill-opacity=".6"',
    ];
    const escaped = words.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(" ", "&#160;");
    return words.trim() && `<tspan ${[`x="${x}"`, ...look].filter(Boolean).join(" ")}>${escaped}</tspan>`;
  });
  return spans.join("");
}
