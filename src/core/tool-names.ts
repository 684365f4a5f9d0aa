/** The hidden workflow that undoes a subagent's work. Views leave it out. */
export const UNDO_SUBAGENT = "perdure_undo.subagent";
