/** The first names of a list, and how many more it has. */
export const abbreviateList = (names: readonly string[], most = 5) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
