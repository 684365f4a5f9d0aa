// What the reader of shell commands finds, in full. shell.test.ts compares it with bash itself.
import { expect, test } from "vitest";
import { shellParts } from "../../src/policy/shell.ts";

/** `…` is text that is known only at run time, and `?` a whole command that is. */
function show(part) {
  if (part.kind === "run") return [...part.assignments, ...part.words].map(({ text }) => text).join(" ");
  if (part.kind === "redirect") return `${part.operand ? "" : "-"}${part.access} ${part.path}`;
  return part.kind === "unknown" ? "?" : part.reason;
}
const found = (command) => shellParts(command).map((part) => show(part).replaceAll("\0", "…"));
const rows = (text) =>
  text
    .trim()
    .split(/\n\s*/)
    .map((line) => line.replaceAll("⏎", "\n").split(/\s*⇒\s*/));

const VALUED = {
  chroot: ["--userspec --groups", "/"],
  chrt: ["-D -P -T --sched-runtime --sched-period --sched-deadline", "0"],
  doas: ["-C -u"],
  env: ["-u -C -a --unset --chdir --argv0"],
  exec: ["-a"],
  flock: ["-w -E --timeout --wait --conflict-exit-code", "lock"],
  ionice: ["-c -n --class --classdata"],
  nice: ["-n --adjustment"],
  prlimit: ["-o -p --output --pid"],
  stdbuf: ["-i -o -e --input --output --error"],
  strace: ["-a -b -e -E -I -o -O -p -P -s -S -u -X"],
  sudo: ["-C -D -g -h -p -R -r -T -t -U -u --chdir --chroot --close-from --group --host --prompt --role --type --user"],
  "/bin/time": ["-f -o --format --output"],
  timeout: ["-k -s --kill-after --signal", "5"],
  unshare: ["-G -R -S -w --root --wd --setuid --setgid --propagation --setgroups"],
  watch: ["-n -q --interval --equexit"],
};

test.each(Object.entries(VALUED))("%s runs what follows its options and their values", (name, [options, operand]) => {
  for (const option of options.split(" ")) {
    const attached = option.startsWith("--") ? `${option}=a=b` : `${option}ab`;
    for (const given of [`${option} value`, attached, "--unknown"])
      expect(found(`${name} ${given} ${operand ?? ""} rm a`).slice(1)).toEqual(["rm a"]);
  }
});

test.each(["sh", "bash", "dash", "ash", "ksh", "zsh", "su me", "script", "flock -w 1"])("%s runs its -c", (name) => {
  expect(found(`${name} -ec 'rm a'`)).toContain("rm a");
});

test.each(
  rows(String.raw`
    builtin rm a ⇒ rm a
    busybox rm a ⇒ rm a
    nohup -- -x a ⇒ -x a
    setsid -w rm a ⇒ rm a
    taskset -c 1 rm a ⇒ rm a
    prlimit -cp rm a ⇒ rm a
    command -pV rm ⇒
    command ./-v ⇒ ./-v
    env ⇒
    env A=1 ⇒
    env A=1 AB=2 ./a ⇒ A=1 AB=2 ./a
    env =a ⇒ =a
    env AB=1 c ⇒ AB=1 c
    env "$A"b=1 c ⇒ ?
    ls | xargs env -u ⇒ xargs env -u ; env -u … ; ?
    find . -exec a {} b \; ⇒ a … b
    sh <<<'rm a' <&3 ⇒ ?
    env "$A=1" a ⇒ ?
    env A=$B a ⇒ ?
    env "-$A" a ⇒ ?
    env "--unset=$A" a ⇒ a
    env -u $A a ⇒ ?
    env --split-string 'rm -f' a ⇒ env rm -f a ; rm -f a
    alias a='rm b' c ⇒ rm b
    alias long='A=1 rm' ⇒ A=1 rm
    eval -- rm -- a ⇒ rm -- a
    eval rm -- a ⇒ rm -- a
    trap -- 'rm a' EXIT INT ⇒ rm a
    trap EXIT ⇒
    let a=1 ⇒
    let 'a[${"`"}b${"`"}]' ⇒ ?
    su --command 'rm a' ⇒ rm a
    su me --command='A=1 rm a' ⇒ A=1 rm a
    su -c ⇒
    su a-c b -cx d ⇒
    . /dev/stdin <<< 'rm a' ⇒ rm a
    . /proc/self/fd/0 ⇒ ?
    . ./dev/a ⇒
    source ⇒
    sh -s a <<< 'rm a' ⇒ rm a
    sh -c ⇒
    sh --help ⇒
    sh --rcfile a --init-file b -O c -c 'rm a' ⇒ rm a
    sh -euoxc pipefail 'rm a' ⇒ rm a
    sh +ex -c 'echo a+' ⇒ echo a+
    sh -c 'a -oc' ⇒ a -oc
    sh -n a ⇒
    sh -n -i <<< 'rm a' ⇒ rm a
    sh -n +n <<< 'rm a' ⇒ rm a
    sh -e <<< 'rm a' ⇒ rm a
    xargs ⇒
    xargs -a f -d , -E x -L 1 -n 1 -P 2 -s 9 rm ⇒ rm …
    xargs --arg-file f --max-args 1 rm ⇒ rm …
    xargs -I @ rm @ {} ⇒ rm … {}
    xargs -i rm {} ⇒ rm …
    xargs --replace=@ rm a@ ⇒ rm a…
    find . -ok rm {} \; -okdir ls + {} + -print ⇒ rm … ; ls + …
    find + -name a-exec b -execute c ⇒
    touch -d a -r b -t c --date d --reference e f /dev/null -c ⇒ write f
    mkdir -m 700 -p a b ⇒ write a ; write b
    tee -a a ⇒ write a
    mv -S x --suffix y a b c ⇒ write c
    ln -s a-t b ⇒ write b
    ln -s -S x a ⇒
    cp -rvt a b c ⇒
    cp --target-directory=a b c ⇒
    cat a b ⇒
    git -C a --git-dir b show HEAD~1:a/b :2:c :d HEAD:/e -f:g h ⇒ read a/b ; read c ; read d
    git cat-file -p a:b ⇒ read b
    git difftool a:b ⇒
    git no-grep a:b ⇒
    git ⇒
    hg show a:b ⇒
    a <b >c <>d >>e &>f >&g ⇒ -read b ; -write c ; -read d ; -write d ; -write e ; -write f ; -write g
    a 2>&1 >&- 3>&12- >1 >&1a >&a1 ⇒ -write 1 ; -write 1a ; -write a1
    a >/dev/null </dev/urandom </dev/random >/dev/fd/12 >/dev/null2 >b/dev/null ⇒ -write /dev/null2 ; -write b/dev/null
    a > >(b) ⇒ b
    a >"$B" ⇒ -write …
    a >'$(b)' ⇒ -write $(b)
    a $"b c" ⇒
    sh <<A <b⏎rm a⏎A ⇒ ? ; -read b
    sh 0<<<'rm a' 3<<<b {c}<<<d >/dev/null ⇒ rm a
    sh <<A⏎rm \$a b\⏎c⏎A ⇒ rm … bc
    sh <<A⏎rm $a b⏎A ⇒ ? ; rm … b
    sh <<'A'⏎rm \$a⏎A ⇒ rm $a
    sh -c "if $A" ⇒ ? ; ?`),
)("in `%s`, after the command itself: %s", (command, expected) => {
  expect(found(command).slice(1).join(" ; ")).toBe(expected);
});

test.each(
  rows(String.raw`
    A=1 B+=2 C[0]=3 D=(4) ⇒ A=1 B+=2 C=… D=…
    >a ⇒ -write a
    A=1 >b c $"d e" ⇒ A=1 c d e ; -write b
    A=1 sh -c 'B=2 c' ⇒ A=1 sh -c B=2 c ; A=1 B=2 c
    "$@"/a ⇒ ?
    $"$@"/a ⇒ ?
    "b${"$"}{list[@]}"/a ⇒ ?
    "${"$"}{dir}"/a ⇒ …/a
    '$@'"\$@"/a ⇒ $@$@/a
    $dir/a ⇒ ?
    $"$dir"/a ⇒ …/a
    : ${"$"}{a:$(b:c):1} ⇒ : … ; b:c
    : $(( $(a '$(b)') )) ⇒ : … ; a $(b)
    : $(( $'$(a)' )) ⇒ : … ; ?
    : "<(a)" "\$(b)" \$\(c\) ⇒ : <(a) $(b) $(c)
    : ${"$"}{a['$(b)']} ⇒ : … ; ?
    : ${"$"}{a:'$(b)'} ⇒ : … ; ?
    : ${"$"}{a:$(b)} ${"$"}{a:-'$(c)'} ${"$"}{a[$(d)]} ⇒ : … … … ; b ; d
    : ${"$"}{a/'$(b)'/c} ${"$"}{a#(} ⇒ : … …
    (( ${"$"}{a#(} ${"$"}{b#)} )) ⇒ ? ; ?
    (( ${"$"}{a} )) ⇒
    a[$(b)]=1 ⇒ a=… ; b`),
)("`%s` is read as: %s", (command, expected) => {
  expect(found(command).join(" ; ")).toBe(expected);
});

test("only a wrapper that adds no power of its own, and that runs something, is plain", () => {
  const isPlain = (command) => shellParts(command)[0].plain;
  const plain = ["builtin", "command", "env", "eval", "exec", "nice", "nohup", "timeout 1", "xargs", "sh -c"];
  expect(plain.filter((name) => !isPlain(`${name} a`))).toEqual([]);
  expect(["env", "sudo a", "./env a", "a"].filter(isPlain)).toEqual([]);
});

test("nesting is read to a depth of 32, of any kind", () => {
  const nests = [(inner) => `env ${inner}`, (inner) => `: $(${inner})`];
  for (const nest of nests) {
    const nested = (depth) => found(Array(depth).fill().reduce(nest, "a")).at(-1);
    expect([nested(31), nested(32)]).toEqual(["a", expect.stringContaining("nested more than 32")]);
  }
  const expansions = Array(32)
    .fill()
    .reduce((inner) => `\${a:-${inner}}`, "b");
  expect(found(`: ${expansions}`).at(-1)).toMatch(/nested more than 32/);
});

test("what wrappers hand down counts against the limit of length", () => {
  const long = "a".repeat(200_000);
  const commands = [`env env b ${long}`, `A=${long} sh -c 'b; c'`, `A=${long} env env b`];
  expect(commands.filter((command) => !/longer than/.test(shellParts(command).at(-1).reason))).toEqual([]);
});
