/** `#built/*` is a file of the build as text, so that a bundler takes it along. */
declare const text: string;
export default text;
