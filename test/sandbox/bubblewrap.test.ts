import { existsSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, vi } from "vitest";
import { probeSandbox } from "../../src/sandbox/index.ts";
import { asOrdinaryUser } from "../support/ordinary-user.ts";
import { onSite, test } from "./on-site.ts";
import { run } from "./site.ts";

const isRoot = process.getuid?.() === 0;
if (!isRoot) console.log("Not run here: the two tests of what root can do in a sandbox.");

describe("the file system", () => {
  onSite("a toolchain in the home directory works, and the token beside it is hidden", async (site) => {
    site.write("../home/kit/bin/greet", '#!/bin/sh\ncat "$(dirname "$0")/../lib/greeting"');
    site.write("../home/kit/lib/greeting", "hello\n");
    site.write("../home/kit/credentials", "canary\n");
    site.shell("chmod +x ~/kit/bin/greet");
    vi.stubEnv("PATH", `${site.home}/kit/bin:${process.env.PATH}`);
    expect(await run(site.sandbox(), "greet; cat ~/kit/credentials 2>/dev/null")).toBe("hello\n");
  });

  onSite("keys and the store stay hidden when the home directory is the workspace", async (site) => {
    for (const name of [".ssh/id", ".npmrc", "the store/config.json"]) site.write(`../home/${name}`, "canary\n");
    const sandbox = site.sandbox({ workspace: site.home });
    expect(
      await run(sandbox, "grep -rs canary .; mv 'the store' moved; echo x >> .gitconfig; touch made"),
    ).not.toContain("canary");
    expect([site.exists("../home/made"), site.exists("../home/moved")]).toEqual([true, false]);
    expect(site.read("../home/.gitconfig")).not.toMatch(/^x$/m);
  });

  onSite("a sandbox whose last step of starting fails leaves nothing in the workspace", async (site) => {
    // Its marker cannot be written, as on a full disk.
    const { directory } = site.policy();
    site.shell('mkdir -p "$FOLDER"; ln -s missing/file "$FOLDER/open"', { FOLDER: directory });
    await expect(run(site.sandbox(), "true")).rejects.toMatchObject({ code: "sandbox-unavailable" });
    expect(site.exists(".perdure")).toBe(false);
  });

  onSite("a store in the workspace is hidden, with its journal", async (site) => {
    for (const name of ["agents.db", "agents.db-wal"]) site.write(name, "canary\n");
    const sandbox = site.sandbox({ protectedPaths: [site.path("agents.db")] });
    expect(await run(sandbox, "cat agents.db*; rm agents.db*")).not.toContain("canary");
    expect([site.exists("agents.db"), site.exists("agents.db-wal")]).toEqual([true, true]);
  });

  onSite("file tools follow no link out of the workspace, and an added folder is inside", async (site) => {
    site.write("../home/.ssh/id", "canary\n");
    site.shell("mkdir ../added; ln -s ../home door; ln -s ../home/absent dangling");
    const sandbox = site.sandbox({ addedDirectories: [join(site.root, "added")] });
    for (const attempt of [
      () => sandbox.read("door/.ssh/id"),
      () => sandbox.write("dangling", ""),
      () => sandbox.write(".git/hooks/x", ""),
    ]) {
      await expect(attempt()).rejects.toMatchObject({ code: "sandbox-denied" });
    }
    await sandbox.write("../added/file", "added");
    expect(site.read("../added/file")).toBe("added");
  });

  onSite("a denied file stays hidden when its folder is moved, and when it appears later", async (site) => {
    site.write("config/secret.json", "canary\n");
    site.write("vendor/library", "theirs\n");
    const sandbox = site.sandbox({ denyRead: ["config/*.json", "*.pem"], denyWrite: ["vendor/**"] });
    expect(await run(sandbox, "mv config moved; echo mine > vendor/library; cat */* && echo done")).not.toContain(
      "canary",
    );
    expect([site.exists("moved"), site.read("vendor/library")]).toEqual([false, "theirs\n"]);
    site.write("late.pem", "canary\n");
    expect(await run(sandbox, "cat late.pem")).toContain("Permission denied");
    expect(await run(sandbox, "git add -A && git status --porcelain")).toBe("A  vendor/library\n");
  });

  onSite(
    "a denied name is hidden however its accents are composed, and below a name with a line break",
    async (site) => {
      for (const name of ["cle\u0301s/a", "e\u0301.key", "a\nb/c.pem"]) site.write(name, "canary\n");
      const sandbox = site.sandbox({ denyRead: ["./clés", "é.key", "*.pem"] });
      expect(await run(sandbox, "cat * */* 2>/dev/null")).toBe("A project\n");
    },
  );

  onSite("a file that a command makes despite a wildcard is locked from then on, and named", async (site) => {
    site.write("old.lock", "old\n");
    const sandbox = site.sandbox({ denyWrite: ["*.lock"] });
    await run(sandbox, "echo first > new.lock");
    await run(sandbox, "echo second > new.lock");
    await sandbox.close();
    const warnings = sandbox.takeNotices().filter(({ kind }) => kind === "warning");
    expect([site.read("new.lock"), warnings.map(({ text }) => text)]).toEqual([
      "first\n",
      [expect.stringMatching(/new.lock" was made .* a rule denies writing it/)],
    ]);
  });

  onSite("a socket of the user's cannot be reached, even in the workspace", async (site) => {
    await site.serve((_, response) => response.end("reached"), site.path("service.sock"));
    const client = `require("net").connect("service.sock", () => process.exit(0)).on("error", () => process.exit(9))`;
    expect(await run(site.sandbox(), `node -e '${client}'; echo $?`)).toBe("9\n");
  });

  onSite("a program that a command plants on the path is not run by the host", async (site) => {
    for (const name of ["git", "bwrap"]) site.write(`bin/${name}`, `#!/bin/sh\ntouch '${site.root}/escaped'`);
    site.shell("chmod +x bin/*");
    vi.stubEnv("PATH", `${site.path("bin")}:${process.env.PATH}`);
    expect([await run(site.sandbox(), "echo ran"), site.exists("../escaped")]).toEqual(["ran\n", false]);
  });
});

describe("git", () => {
  onSite("hooks and config that live in the work tree are protected", async (site) => {
    site.write("shared.config", "");
    site.write("scripts/check", "mine\n");
    site.shell("git config core.hooksPath tools/hooks; git config include.path ../shared.config; mkdir -p tools/hooks");
    site.shell("ln -s ../../scripts/check tools/hooks/pre-push; mkdir settings; ln -s settings .perdure");
    const sandbox = site.sandbox();
    await run(
      sandbox,
      "mv tools old; for file in tools/hooks/pre-commit shared.config scripts/check .perdure/config.json; do echo x > $file; done; rm .perdure; mkdir .perdure",
    );
    expect([site.read("shared.config"), site.read("scripts/check")]).toEqual(["", "mine\n"]);
    expect([site.exists("tools/hooks/pre-commit"), site.exists("settings/config.json")]).toEqual([false, false]);
    expect(readlinkSync(site.path(".perdure"))).toBe("settings");
  });

  onSite("commits work from a linked work tree, a subfolder and a submodule", async (site) => {
    site.shell("git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library library");
    site.shell("git commit -qm Library; git worktree add -q ../linked; mkdir part");
    for (const workspace of [join(site.root, "linked"), site.path("part"), site.path("library")]) {
      const sandbox = site.sandbox({ workspace });
      const plant = 'echo x > "$(git rev-parse --git-path hooks)/pre-commit" || echo refused';
      expect(await run(sandbox, `git commit -q --allow-empty -m Inside && (${plant}) 2>/dev/null`)).toBe("refused\n");
      await sandbox.close();
    }
    const command =
      "git status --short; echo x > .git/modules/library/config; (echo x > library/.git || echo refused) 2>/dev/null";
    const [sandbox, config] = [site.sandbox(), site.read(".git/modules/library/config")];
    expect(await run(sandbox, command)).toBe(" M library\nrefused\n");
    expect(await run(sandbox, "cat .git/modules/library/config")).toBe(config);
    expect(site.read(".git/modules/library/config")).toBe(config);
  });

  onSite("a planted .git file opens no other repository", async (site) => {
    site.write("../other/.git", `gitdir: ${site.path(".git")}\n`);
    const sandbox = site.sandbox({ workspace: join(site.root, "other") });
    expect(await run(sandbox, `ls '${site.path(".git")}'`)).toContain("No such file");
  });

  onSite("the user is warned of a new repository, however it was made", async (site) => {
    const sandbox = site.sandbox();
    await run(sandbox, "git init -q plain");
    expect(sandbox.takeNotices()).toEqual([{ kind: "warning", text: expect.stringContaining("plain") }]);
    await run(sandbox, "cp -r plain/.gi? disguised");
    await sandbox.close();
    expect(sandbox.takeNotices()).toEqual([{ kind: "warning", text: expect.stringContaining("disguised") }]);
  });

  onSite("one sandbox's close leaves another's protection in place", async (site) => {
    const [first, second] = [site.sandbox(), site.sandbox({ directory: join(site.root, "second") })];
    await run(first, "true");
    await run(second, "true");
    await first.close();
    expect(site.exists(".perdure")).toBe(true);
    await second.close();
    expect([site.exists(".git/commondir"), site.exists(".perdure"), second.takeNotices()]).toEqual([false, false, []]);
  });
});

describe("commands", () => {
  onSite(
    "stopping a command kills what left the session and cleared its environment, and nothing else",
    async (site) => {
      const sandbox = site.sandbox();
      await sandbox.start({ command: "sleep 600", key: "bystander" });
      const abort = new AbortController();
      const command =
        "(setsid env -i flock held sleep 600 >/dev/null 2>&1 &); while flock -n held true; do sleep 0.02; done; echo held; sleep 600";
      await sandbox.exec({ command, key: "escape", signal: abort.signal, onOutput: () => abort.abort() });
      expect(await run(sandbox, "pkill node; flock -n held echo free")).toBe("free\n");
      expect(sandbox.jobs()).toEqual(["bystander"]);
    },
  );

  onSite("a command too long for an argument runs", async (site) => {
    expect(await run(site.sandbox(), `wc -c <<'END'\n${"x".repeat(300_000)}\nEND`)).toBe("300001\n");
  });

  onSite("each limit ends a command, and is named", async (site) => {
    const cases = [
      [{ memoryBytes: 100e6 }, `node -e 'globalThis.kept = Buffer.alloc(200e6, 1); setTimeout(() => {}, 6e5)'`],
      [{ cpuSeconds: 0.2 }, "while :; do :; done"],
      [{ diskBytes: 1e6 }, "yes"],
      [{ diskBytes: 1e6 }, "yes > large"],
    ] as const;
    for (const [limits, command] of cases) {
      const sandbox = site.sandbox({ limits });
      expect((await sandbox.exec({ command, key: command })).ending).toMatchObject({
        kind: "limit",
        limit: Object.keys(limits)[0],
      });
      await sandbox.close();
    }
  });

  onSite("a command outside has the user's files, and a receipt that no command inside can change", async (site) => {
    const sandbox = site.sandbox();
    const { output } = await sandbox.exec({ command: "touch ../made; echo out", key: "let out", outside: true });
    expect(await run(sandbox, `(echo forged > ${output.path}) 2>/dev/null; cat ${output.path}`)).toBe("out\n");
    expect(site.exists("../made")).toBe(true);
    expect(await sandbox.receipt("let out")).toMatchObject({ outside: true, ending: { kind: "exited", code: 0 } });
  });

  onSite("tampering with receipts reaches nothing outside, and hides no command", async (site) => {
    site.write("../secret", "canary\n");
    const sandbox = site.sandbox();
    const { output } = await sandbox.exec({ command: "echo first", key: "victim" });
    const stem = output.path.replace(/log$/, "");
    await run(
      sandbox,
      `for end in log json sh; do ln -sf '${site.root}/secret' ${stem}$end; done; echo forged > /proc/$PPID/fd/1`,
    );
    expect(await sandbox.receipt("victim")).toMatchObject({ ending: { kind: "lost" }, output: { head: "" } });
    expect((await sandbox.exec({ command: "echo again", key: "victim" })).output.head).toBe("again\n");
    expect(site.read("../secret")).toBe("canary\n");
  });
});

describe("starting", () => {
  onSite("a sandbox that is never used touches nothing", async (site) => {
    const sandbox = site.sandbox();
    expect([sandbox.jobs(), await sandbox.receipt("none")]).toEqual([[], undefined]);
    await sandbox.close();
    expect(existsSync(site.policy().directory)).toBe(false);
  });

  onSite("a broken bubblewrap refuses the command, with its words and a remedy", async (site) => {
    site.write("../tools/bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1");
    site.shell("chmod +x ../tools/bwrap");
    vi.stubEnv("PATH", `${site.root}/tools:${process.env.PATH}`);
    const problem = { code: "sandbox-unavailable", message: expect.stringMatching(/uid map.*namespaces/) };
    await expect(run(site.sandbox(), "touch ran")).rejects.toMatchObject(problem);
    expect([site.exists("ran"), site.exists(".perdure")]).toEqual([false, false]);
    expect(await probeSandbox()).toMatchObject({ ok: false, problem });
  });

  onSite("a container engine is asked for the same walls, and is cleaned up after", async (site) => {
    site.write("../engine", `#!/bin/sh\nprintf '%s\\n' "$@" > '${site.root}/'$1; exit 1`);
    site.shell("chmod +x ../engine");
    const tier = { kind: "container", image: "node:20", engine: join(site.root, "engine"), runtime: "kata" } as const;
    await expect(run(site.sandbox({ tier }), "true")).rejects.toMatchObject({ code: "sandbox-unavailable" });
    const hooks = site.path(".git/hooks");
    const guard = expect.stringContaining(`/git/hooks","target=${hooks}","readonly"`);
    const wanted = ["--network=none", "--read-only", "--cap-drop=ALL", "--runtime=kata", guard];
    expect(site.read("../run").split("\n")).toEqual(expect.arrayContaining(wanted));
    expect(site.read("../run")).toContain(`--name=${site.read("../rm").split("\n")[2]}\n`);
  });

  test("the probe finds a working sandbox", async () => {
    expect(await probeSandbox()).toEqual({ ok: true, tier: "bubblewrap" });
  });

  onSite(
    "root can neither unmount a guard nor read the machine's passwords",
    async (site) => {
      const command = "umount .git/hooks; touch .git/hooks/x; test -s /etc/shadow || echo hidden";
      expect(await run(site.sandbox(), command)).toMatch(/^hidden$/m);
      expect(site.exists(".git/hooks/x")).toBe(false);
    },
    isRoot,
  );

  onSite(
    "root can work in another user's workspace, whose files stay theirs",
    async (site) => {
      site.shell("chown -R 65534 .");
      const sandbox = site.sandbox();
      await sandbox.write("README.md", "Changed\n");
      expect(
        await run(sandbox, "git commit -qam Inside; stat -c %u README.md; umount .git/hooks 2>/dev/null || echo held"),
      ).toBe("65534\nheld\n");
    },
    isRoot,
  );

  onSite("an ordinary user can commit, and cannot write outside", async (site) => {
    const command = "test $UID != 0 && git commit -q --allow-empty -m Inside; touch ../outside; git log -1 --format=%s";
    const program = `import { createSandbox } from "./src/sandbox/index.ts";
      const sandbox = createSandbox(${JSON.stringify(site.policy())});
      process.stdout.write((await sandbox.exec(${JSON.stringify({ command, key: "user" })})).output.head);
      await sandbox.close();`;
    expect([asOrdinaryUser(program, site.root, site.home), site.exists("../outside")]).toEqual(["Inside\n", false]);
  });
});
