// Why a server ended a reply. Gateways pass on their providers' reasons, so one list serves every API.

const REFUSED =
  /^(refusal|content_filter|sensitive$|safety|recitation|blocklist|prohibited_content|spii|guardrail_intervened|schema_enforcement_failed)/i;
const CUT = /length|max_tokens|context_window/i;

export const isCut = (reason: string) => CUT.test(reason);

/** The explanation to show for a refused reply, or undefined if it was not refused. */
export function refusalOf(reasons: (string | null | undefined)[], explanation?: string | null): string | undefined {
  const reason = reasons.find((reason) => reason && REFUSED.test(reason));
  return explanation?.trim() || (reason ? `The reply was stopped with the reason "${reason}".` : undefined);
}
