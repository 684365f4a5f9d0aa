// Only the terminal's own palette is used, with no backgrounds, so that light and dark themes are both right.

import { styleText } from "node:util";

type Format = Extract<Parameters<typeof styleText>[0], string>;
export type Style = (text: string) => string;

const styled =
  (format: Format): Style =>
  (text) =>
    text && styleText(format, text, { validateStream: false });

const coloured = (format: Format): Style => (process.stdout.hasColors?.() ? styled(format) : plain);

export const plain: Style = (text) => text;
export const bold = styled("bold");
export const dim = styled("dim");
export const italic = styled("italic");
export const underline = styled("underline");
export const struck = styled("strikethrough");
export const red = coloured("red");
export const green = coloured("green");
export const yellow = coloured("yellow");
export const blue = coloured("blue");
export const magenta = coloured("magenta");
export const cyan = coloured("cyan");
