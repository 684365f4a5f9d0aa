import { useState } from "preact/hooks";
import type { Head } from "../../src/host/console.ts";
import type { InspectedRequest } from "../../src/host/inspect.ts";
import type { ReplayReport, StepOutput } from "../../src/observe/replay.ts";
import { post } from "../api.ts";
import { counted } from "../format.ts";
import { useAction } from "../loading.ts";
import { Fields } from "../parts/code.tsx";
import { Markdown } from "../parts/markdown.tsx";
import { Problem } from "../parts/states.tsx";

export function Replay({ head, step, request }: { head: Head; step: number; request: InspectedRequest }) {
  const recorded = request.blocks.find(({ label }) => label === "Instructions")?.text ?? "";
  const [report, setReport] = useState<ReplayReport>();
  const { busy, error, run } = useAction();
  function submit(event: SubmitEvent & { currentTarget: HTMLFormElement }) {
    event.preventDefault();
    const data = new FormData(event.currentTarget);
    const instructions = String(data.get("instructions"));
    const body = {
      tenant: head.tenant,
      from: step,
      model: String(data.get("model")).trim() || undefined,
      // A text area has no carriage returns.
      instructions: instructions === recorded.replace(/\r\n?/g, "\n") ? undefined : instructions,
      current: data.has("current"),
    };
    setReport(undefined);
    run(async () => setReport(await post(["console", "sessions", head.session, "replay"], { body })));
  }
  return (
    <form class="stack" onSubmit={submit}>
      <p class="muted">
        Asks the model again from step {step}, until it answers differently. It gets the recorded results: no tool runs,
        and nothing is stored.
      </p>
      <label>
        Model
        <input name="model" placeholder={request.model} />
      </label>
      <label>
        Instructions
        <textarea name="instructions" rows={5} defaultValue={recorded} />
      </label>
      <label class="tick">
        <input type="checkbox" name="current" /> Use the agent's latest version
      </label>
      <button type="submit" class="primary" disabled={busy}>
        {busy ? "Replaying…" : `Replay from step ${step}`}
      </button>
      <Problem error={error} />
      <div role="status">{report && <Outcome report={report} />}</div>
    </form>
  );
}

function Outcome({ report: { steps, difference } }: { report: ReplayReport }) {
  if (!difference) return <h3>No difference in {counted(steps.length, "step")}</h3>;
  return (
    <>
      <h3>The first difference is at step {difference.step}</h3>
      <div class="sides">
        <Side label="Recorded" move={difference.recorded} />
        <Side label="Replayed" move={difference.replayed} />
      </div>
    </>
  );
}

const Side = ({ label, move }: { label: string; move: StepOutput }) => (
  <div class="card">
    <p>
      <strong>{label}</strong> <small>{move.model}</small>
    </p>
    <Markdown text={move.text} />
    {move.calls.map(({ name, input }) => (
      <div>
        <code>{name}</code>
        <Fields value={input} />
      </div>
    ))}
  </div>
);
