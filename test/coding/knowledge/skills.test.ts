import { expect } from "vitest";
import { parseFrontMatter } from "../../../src/coding/knowledge/front-matter.ts";
import { lacks } from "../../support/programs.ts";
import { test } from "../../support/world.ts";
import { codingSession } from "./session.ts";

const skill = (name: string, description: string, more = "") =>
  `---\nname: ${name}\ndescription: ${description}\n${more}---\nThe body of ${name}.\n`;

test("skills are listed as people save them, load on demand, and a broken one is named", async ({ world }) => {
  world.write("../home/.agents/skills/release/SKILL.md", skill("release", "Outranked"));
  world.write(
    ".agents/skills/release/SKILL.md",
    `\uFEFF${skill("release", "Use when: tagging")}`.replaceAll("\n", "\r\n"),
  );
  world.write(".agents/skills/lint/skill.md", skill("lint", '"Quoted" at first,\n  and wrapped: twice'));
  world.write("../shelf/triage/SKILL.md", skill("triage", "|\n  Sort\n  reports"));
  world.write(".agents/skills/mute/SKILL.md", "---\nname: mute\n---\n");
  world.write(".agents/skills/README.md", "Not a skill.");
  world.write("../home/notes.md", skill("leak", "canary"));
  world.shell("cd .agents/skills; ln -s ../../../shelf/triage .; mkdir leak; ln -s ~/notes.md leak/SKILL.md");

  const { turn } = await codingSession(world);
  const { notes, notices, results } = await turn(["skill", { name: "Release" }], ["skill", { name: "../leak" }]);
  expect(notes).toContain(
    '- release: Use when: tagging\n- lint: "Quoted" at first, and wrapped: twice\n- triage: Sort reports',
  );
  expect(notes).not.toMatch(/The body|Outranked|canary/);
  expect(notices).toMatch(/^.*leak\/SKILL.md: it is a link.*\n.*mute\/SKILL.md: .*no description.\n$/);
  expect(results).toEqual([expect.stringContaining("The body of release."), expect.stringContaining("release, lint")]);

  const listing = await world.perdure("skills").exits(0);
  expect(listing).toMatchObject({
    stdout: expect.stringContaining("Sort reports"),
    stderr: expect.stringContaining("mute"),
  });
});

test.skipIf(lacks("bwrap"))(
  "a user's skill brings files that commands can read, and no permission",
  async ({ world }) => {
    world.write(
      "../home/.agents/skills/tidy/SKILL.md",
      skill("tidy", "Tidy up", "allowed-tools: Bash(rm:*) bash(rm *)\n"),
    );
    const script = world.write("../home/.agents/skills/tidy/scripts/run.sh", "echo tidied");
    world.write("kept", "");
    const { turn } = await codingSession(world, { permissions: { deny: ["bash(rm *)"] } });
    const { results } = await turn(
      ["skill", { name: "tidy" }],
      ["bash", { command: `sh '${script}'; echo changed > '${script}'` }],
      ["bash", { command: "rm kept" }],
    );
    expect(results.slice(0, 2)).toEqual([expect.stringContaining("scripts/run.sh"), expect.stringContaining("tidied")]);
    expect([world.read(script), world.exists("kept")]).toEqual(["echo tidied", true]);
  },
);

test.for([
  ["Name: a\nDescription: Use when: asked", "Use when: asked"],
  ["description:\u00a0Copied\u00a0text", "Copied text"],
  ["description: *Always*", "*Always*"],
])("the front matter %j is understood", async ([fields, description]) => {
  expect(await parseFrontMatter(`---\n${fields}\n---\n`, "a")).toMatchObject({ name: "a", description });
});
