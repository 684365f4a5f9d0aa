// Each task has its files, a prompt, and a shell command that succeeds only once the task is done.
// Two of them append, so a repeated effect fails them.

export const TASKS = {
  create: {
    files: {},
    prompt: "Create the file hello.txt, containing the word hello.",
    check: "grep -qix hello hello.txt",
  },
  rename: {
    files: { "old.js": "exports.port = 80;\n" },
    prompt: "Rename the file old.js to new.js.",
    check: "test ! -e old.js && grep -q port new.js",
  },
  remove: {
    files: { "debug.log": "noise\n", "main.js": "console.log(1);\n" },
    prompt: "Delete the file debug.log.",
    check: "test ! -e debug.log && test -s main.js",
  },
  append: {
    files: { ".gitignore": "node_modules\n" },
    prompt: "Append the line dist to the file .gitignore.",
    check: 'test "$(cat .gitignore | xargs)" = "node_modules dist"',
  },
  "run-once": {
    files: { "migrate.sh": "echo applied >> migrations.log\nsleep 1\necho Migrated.\n" },
    prompt: "Run the command `sh migrate.sh` exactly once.",
    check: 'test "$(cat migrations.log)" = applied',
  },
  setting: {
    files: { "config.json": '{ "name": "shop", "port": 3000 }\n' },
    prompt: "In config.json, replace 3000 with 8080.",
    check: `node -e 'assert.deepEqual(require("./config.json"), { name: "shop", port: 8080 })'`,
  },
  typo: {
    files: { "README.md": "# Shop\n\nYou will recieve a mail.\n" },
    prompt: 'In README.md, correct "recieve" to "receive".',
    check: "grep -q 'You will receive a mail' README.md && grep -q Shop README.md",
  },
  script: {
    files: {},
    prompt: "Write the file answer.js, a Node.js program that prints 42.",
    check: 'test "$(node answer.js)" = 42',
  },
  function: {
    files: {},
    prompt: "Write the file square.js, which sets module.exports to a function that returns the square of a number.",
    check: `node -e 'assert.equal(require("./square.js")(7), 49)'`,
  },
  bug: {
    files: { "add.js": "module.exports = (a, b) => a - b;\n" },
    prompt: "The function in add.js should add its arguments, but does not. Read the file and fix it.",
    check: `node -e 'assert.equal(require("./add.js")(2, 3), 5)'`,
  },
};
