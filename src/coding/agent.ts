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
import { perdureHome } from "../settings/home.ts";
import { livePermissions, liveSettings } from "../settings/live.ts";
import { loadSettings } from "../settings/load.ts";
import { CodingContext } from "./coding-context.ts";
import { confinementOf } from "./confinement.ts";
import { environmentNote } from "./environment-note.ts";
import { gitState } from "./git-state.ts";
import { goalTool } from "./goal/runner.ts";
import { history } from "./history/extension.ts";
import { undoTool } from "./history/undo.ts";
import { hookEvents, hookGuardrails } from "./hooks.ts";
import { allowHostsTool } from "./host-approvals.ts";
import { jobNotifications } from "./jobs.ts";
import { knowledge } from "./knowledge/index.ts";
import type { CodingOptions } from "./options.ts";
import { planMode, planModeTool } from "./plan.ts";
import prompt from "./prompt.md";
import { resultShaping } from "./results.ts";
import { subagents } from "./subagents/task.ts";
import { askTool } from "./tools/ask.ts";
import { bashTool } from "./tools/bash.ts";
import { jobTool } from "./tools/job.ts";
import { readTool } from "./tools/read.ts";
import { globTool, grepTool } from "./tools/search.ts";
import { webFetchTool } from "./tools/web-fetch.ts";
import { canSearch, webSearchTool } from "./tools/web-search.ts";
import { editTool, writeTool } from "./tools/write-edit.ts";
import { attemptsTool } from "./writers/attempts.ts";
import { sweepCopies, unlessInCopy } from "./writers/copies.ts";
import type { AgentFactory } from "./writers/writer.ts";

const TOOLS = [bashTool, readTool, writeTool, editTool, grepTool, globTool, jobTool];

/** An agent that reads, edits and runs commands in a workspace, inside a sandbox. */
export function codingAgent(options: CodingOptions = {}): Agent {
  return buildAgent(options).agent;
}

/** With `copy`, builds the same agent in a copy of the workspace, which is the only place that it can write. */
function buildAgent(
  options: CodingOptions,
  copy?: { work: string; readable: string[] },
): { agent: Agent; coding: CodingContext } {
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
  const knowledgeOptions = { workspace, home, untrusted, denyRead: confinement.policy.denyRead };
  const knowledgeParts = knowledge(knowledgeOptions);
  const readableDirectories = (ctx: SessionContext) => [
    ...knowledgeParts.readableDirectories(ctx),
    ...(copy?.readable ?? []),
  ];
  const coding = new CodingContext(confinement, { keep: keepSandbox && !copy, untrusted, readableDirectories });
  const factory: AgentFactory = {
    coding,
    inCopy: (work, readable) =>
      buildAgent({ ...options, workspace: coding.workspace, settings, trust }, { work, readable }),
    modelFor: modelFor ?? ((id) => model(id, settings.models?.[id])),
  };
  const task = subagents({ ...knowledgeOptions, trusted: trust === "trusted" }, factory);
  // A tool of the same name that the user gave, or asked of the provider, takes the place of ours.
  const given = [...added, ...(hostedTools ?? settings.hostedTools ?? [])];
  const takenNames = given.map((one) => (typeof one === "string" ? one : (one.name ?? Object(one).type)));
  const web: Tool[] = [webFetchTool(coding), ...(canSearch(own.model ?? settings.model) ? [webSearchTool] : [])];
  const tools: Tool[] = [
    ...TOOLS.map((make) => make(coding)),
    ...web.filter(({ name }) => !takenNames.includes(name)),
    ...knowledgeParts.tools,
    task.tool,
    subagentsTool,
    askTool,
    recallTool,
    allowHostsTool,
    planModeTool,
    undoTool(home),
    attemptsTool(factory),
    goalTool(bashTool(coding), () => coder),
    ...(settings.scheduleTool && !added.includes(scheduleTool) ? [scheduleTool] : []),
    ...added,
  ];

  const coder: Agent = agent({
    ...own,
    name: own.name ?? "coding",
    model: own.model ?? settings.model,
    fallback: own.fallback ?? settings.fallback,
    effort: own.effort ?? settings.effort,
    hostedTools: hostedTools ?? settings.hostedTools,
    limits: { ...settings.limits, ...definedIn(own.limits) },
    instructions:
      typeof instructions === "function"
        ? async (ctx) => afterPrompt(await instructions(ctx))
        : afterPrompt(instructions),
    permissions,
    exclusive: own.exclusive ?? (coding.mode === "read-only" ? undefined : coding.workspace),
    guardrails: [...hookGuardrails(settings.hooks, coding.workspace), ...(own.guardrails ?? [])],
    tools: settings.codeMode ? [...tools, ...codeMode({ tools }).tools] : tools,
    // Result shaping comes last, so that it also redacts what other extensions add.
    extensions: [
      { permit: live.permit },
      environmentNote(coding),
      gitState(coding),
      jobNotifications(coding),
      ...knowledgeParts.extensions,
      ...hookEvents(settings.hooks, coding.workspace),
      task.extension,
      planMode,
      copy ? {} : unlessInCopy(history(confinement, { hooked: Boolean(settings.hooks?.afterCall?.length) })),
      sweepCopies(factory),
      ...(own.extensions ?? []),
      unlessInCopy(resultShaping(coding)),
    ],
  });
  return { agent: coder, coding };
}

function settingsOf({ settings, trust, workspace }: CodingOptions, home: string) {
  if (settings) return { settings, trust };
  const loaded = loadSettings({ workspace, home });
  return { settings: loaded.settings, trust: loaded.trust.state };
}

const definedIn = (values: object = {}) =>
  Object.fromEntries(Object.entries(values).filter(([, value]) => value !== undefined));
