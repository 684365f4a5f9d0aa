/** The hidden workflow by which a subagent takes its work back. Views leave it out. */
export const UNDO_SUBAGENT = "perdure_undo.subagent";
