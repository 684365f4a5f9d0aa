/** The operator's tenant, and that of every session that names none. */
export const DEFAULT_TENANT = "default";
