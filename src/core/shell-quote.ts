/** The text as one word of a POSIX shell, in which nothing is expanded. */
export const shellQuote = (text: string) => `'${text.replaceAll("'", "'\\''")}'`;
