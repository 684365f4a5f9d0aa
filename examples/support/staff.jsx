import { useEffect, useState } from "react";

export function Staff({ headers }) {
  const [refunds, setRefunds] = useState();
  const [outcome, setOutcome] = useState("");

  useEffect(() => {
    async function look() {
      const { sessions } = await (await fetch("/v1/sessions?state=waiting", { headers })).json();
      const waits = sessions.flatMap(({ session, waiting }) => waiting.map((wait) => ({ session, ...wait })));
      setRefunds(waits.filter(({ kind }) => kind === "approval"));
    }
    // While the server is away, the list stays as it was.
    const timer = setInterval(() => look().catch(() => {}), 500);
    return () => clearInterval(timer);
  }, [headers]);

  async function decide({ session, id }, answer) {
    const url = `/v1/sessions/${session}/approvals/${id}`;
    const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(answer) }).catch(() => {});
    if (!response) setOutcome("The server is away. Try again.");
    else if (!response.ok) setOutcome((await response.json()).error.message);
    else setOutcome(`${answer.input ? `Approved $${answer.input.dollars}` : "Declined"} for ${session}.`);
  }

  return (
    <section>
      <h2>Refunds to approve</h2>
      {refunds?.length === 0 && <p className="hint">None is waiting.</p>}
      {refunds?.map((refund) => (
        <form
          key={`${refund.session} ${refund.id}`}
          onSubmit={(event) => {
            event.preventDefault();
            const dollars = event.target.elements.dollars.valueAsNumber;
            decide(refund, { decision: "approve", input: { ...refund.input, dollars } });
          }}
        >
          <span>
            {refund.session}, order {refund.input.order}
          </span>
          <label>
            Dollars <input name="dollars" type="number" step="0.01" required defaultValue={refund.input.dollars} />
          </label>
          <button type="submit">Approve</button>
          <button type="button" onClick={() => decide(refund, { decision: "deny" })}>
            Decline
          </button>
        </form>
      ))}
      <p role="status">{outcome}</p>
    </section>
  );
}
