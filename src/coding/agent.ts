import {
  type Agent,
  agent,
  codeMode,
  model,
  recallTool,
  type SessionContext,
  scheduleTool,
  subagentsTool,
  type Tool,
} from "../index.ts";
import { livePermissions, liveSettings } from "../settings/live.ts";
import { loadSettings, perdureHome } from "../settings/load.ts";
import { confinementOf } from "./confinement.ts";
import { gitState } from "./git-state.ts";
import { goalTool } from "./goal/job.ts";
import { history } from "./history/extension.ts";
import { undoTool } from "./history/undo.ts";
import { hookEvents, hookGuardrails } from "./hooks.ts";
import { jobEnds } from "./jobs.ts";
import { knowledge } from "./knowledge/index.ts";
import { allowHosts } from "./network.ts";
import type { CodingOptions } from "./options.ts";
import { planMode, planModeTool } from "./plan.ts";
import prompt from "./prompt.md";
import { resultShaping } from "./results.ts";
import { subagents } from "./subagents/task.ts";
import { surroundings } from "./surroundings.ts";
import { askTool } from "./tools/ask.ts";
import { bashTool } from "./tools/bash.ts";
import { editTool, writeTool } from "./tools/change.ts";
import { jobTool } from "./tools/job.ts";
import { readTool } from "./tools/read.ts";
import { globTool, grepTool } from "./tools/search.ts";
import { webFetchTool } from "./tools/web-fetch.ts";
import { canSearch, webSearchTool } from "./tools/web-search.ts";
import { Workbench } from "./workbench.ts";
import { attemptsTool } from "./writers/attempts.ts";
import { sweepCopies, unlessInCopy } from "./writers/copies.ts";
import type { Workshop } from "./writers/writer.ts";

const TOOLS = [bashTool, readTool, writeTool, editTool, grepTool, globTool, jobTool];

/** An agent that reads, edits and runs commands in a workspace, inside a sandbox. */
export function codingAgent(options: CodingOptions = {}): Agent {
  return assemble(options).agent;
}

/** With `copy`, it is the same agent in a copy of the workspace, where it can write and nowhere else. */
function assemble(
  options: CodingOptions,
  copy?: { work: string; readable: string[] },
): { agent: Agent; bench: Workbench } {
  const { workspace, addDirs, protectedPaths, sandbox, ask, keepSandbox = false, ...others } = options;
  const { home = perdureHome(), settings: _settings, trust: _trust, modelFor, ...own } = others;
  const { tools: added, hostedTools } = agent({
    name: "coding",
    model: own.model,
    tools: own.tools,
    hostedTools: own.hostedTools,
  });
  const { instructions } = own;
  const afterPrompt = (more?: string) => [prompt.trim(), more].filter(Boolean).join("\n\n");
  const { settings, trust } = settingsOf(options, home);
  const live = liveSettings(settings);
  const permissions = livePermissions(live, { ...options.permissions, when: ask ?? options.permissions?.when });
  const confinement = confinementOf({
    ...options,
    workspace: copy?.work ?? workspace ?? ".",
    home,
    settings,
    permissions,
  });
  if (copy) Object.assign(confinement.policy, { mode: "workspace-write", addedDirectories: [] });
  const untrusted = trust === "untrusted" || trust === "changed";
  const known = knowledge({ workspace, home, untrusted, denyRead: confinement.policy.denyRead });
  const readableDirectories = (ctx: SessionContext) => [...known.readableDirectories(ctx), ...(copy?.readable ?? [])];
  const bench = new Workbench(confinement, { keep: keepSandbox && !copy, untrusted, readableDirectories });
  const workshop: Workshop = {
    bench,
    elsewhere: (work, readable) =>
      assemble({ ...options, workspace: bench.workspace, settings, trust }, { work, readable }),
    modelFor: modelFor ?? ((id) => model(id, settings.models?.[id])),
  };
  const task = subagents(
    {
      workspace,
      home,
      untrusted,
      denyRead: confinement.policy.denyRead,
      trusted: trust === "trusted",
    },
    workshop,
  );
  // A tool of the same name that the user gave, or asked of the provider, takes the place of ours.
  const given = [...added, ...(hostedTools ?? settings.hostedTools ?? [])];
  const taken = given.map((one) => (typeof one === "string" ? one : (one.name ?? Object(one).type)));
  const web: Tool[] = [webFetchTool(bench), ...(canSearch(own.model ?? settings.model) ? [webSearchTool] : [])];
  const tools: Tool[] = [
    ...TOOLS.map((make) => make(bench)),
    ...web.filter(({ name }) => !taken.includes(name)),
    ...known.tools,
    task.tool,
    subagentsTool,
    askTool,
    recallTool,
    allowHosts,
    planModeTool,
    undoTool(home),
    attemptsTool(workshop),
    goalTool(bashTool(bench), () => coder),
    ...(settings.scheduleTool && !added.includes(scheduleTool) ? [scheduleTool] : []),
    ...added,
  ];

  const coder: Agent = agent({
    ...own,
    name: own.name ?? "coding",
    model: own.model ?? settings.model,
    fallback: own.fallback ?? settings.fallback,
    effort: own.effort ?? settings.effort,
    hostedTools: own.hostedTools ?? settings.hostedTools,
    limits: { ...settings.limits, ...definedIn(own.limits) },
    ...(hostedTools && { hostedTools }),
    instructions:
      typeof instructions === "function"
        ? async (ctx) => afterPrompt(await instructions(ctx))
        : afterPrompt(instructions),
    permissions,
    exclusive: own.exclusive ?? (bench.mode === "read-only" ? undefined : bench.workspace),
    guardrails: [...hookGuardrails(settings.hooks, bench.workspace), ...(own.guardrails ?? [])],
    tools: settings.codeMode ? [...tools, ...codeMode({ tools }).tools] : tools,
    // Shaping comes last, so that it also redacts what other extensions add.
    extensions: [
      { permit: live.permit },
      surroundings(bench),
      gitState(bench),
      jobEnds(bench),
      ...known.extensions,
      ...hookEvents(settings.hooks, bench.workspace),
      task.extension,
      planMode,
      unlessInCopy(history(confinement, { hooked: Boolean(settings.hooks?.afterCall?.length) })),
      sweepCopies(home),
      ...(own.extensions ?? []),
      unlessInCopy(resultShaping(bench)),
    ],
  });
  return { agent: coder, bench };
}

function settingsOf({ settings, trust, workspace }: CodingOptions, home: string) {
  if (settings) return { settings, trust };
  const loaded = loadSettings({ workspace, home });
  return { settings: loaded.settings, trust: loaded.trust.state };
}

const definedIn = (values: object = {}) =>
  Object.fromEntries(Object.entries(values).filter(([, value]) => value !== undefined));
