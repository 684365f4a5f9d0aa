import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { Editor } from "@earendil-works/pi-tui";
import type { ImagePart } from "../../core/content.ts";
import { PerdureError } from "../../core/errors.ts";
import { expandHome, isFile } from "../../settings/paths.ts";
import { excerpt, printable } from "../output.ts";
import { pastedImage } from "./clipboard.ts";
import { addHistory, readHistory } from "./history.ts";
import type { Screen } from "./screen.ts";
import { search } from "./view/dialog.ts";
import { cyan, dim } from "./view/theme.ts";

const selectList = { selectedPrefix: cyan, selectedText: cyan, description: dim, scrollInfo: dim, noMatch: dim };

/** A placeholder for a tab. The editor would turn a real one into spaces, which ruins a pasted Makefile. */
const TAB = "⇥";
const editable = (text: string) => printable(text).replaceAll("\t", TAB);

/** Turns the tab placeholders back into tabs. */
export const withTabs = (text: string) => text.replaceAll(TAB, "\t");

/** The message editor, with its history and pasted images. */
export class Composer extends Editor {
  readonly #screen: Screen;
  readonly #history = readHistory();
  readonly #pasted: ImagePart[] = [];

  constructor(screen: Screen) {
    super(screen.tui, { borderColor: dim, selectList }, { paddingX: 2, autocompleteMaxVisible: 8 });
    this.#screen = screen;
    this.focused = true;
    for (const text of this.#history.slice(-100)) this.addToHistory(editable(text));
  }

  get isEmpty(): boolean {
    return this.getText() === "";
  }

  override render(width: number): string[] {
    const [border = "", first = "", ...rest] = super.render(width);
    return [border, first.replace(/^ /, cyan("❯")), ...rest];
  }

  override handleInput(data: string): void {
    super.handleInput(data.startsWith("\x1b[200~") ? data.replaceAll("\t", TAB) : data);
  }

  fill(text: string): void {
    this.setText(editable(text));
    this.#screen.draw();
  }

  saveToHistory(text: string): void {
    if (text === this.#history.at(-1)) return;
    this.#history.push(text);
    this.addToHistory(editable(text));
    addHistory(text);
  }

  /** Attaches the clipboard's image, and inserts a marker for it. */
  async pasteImage(): Promise<void> {
    this.insertTextAtCursor(`[image ${this.#pasted.push(await pastedImage())}] `);
  }

  /** The pasted images whose markers are still in the message. */
  pastedIn(text: string): ImagePart[] {
    return this.#pasted.filter((_, index) => text.includes(`[image ${index + 1}]`));
  }

  async searchHistory(): Promise<void> {
    const choices = [...new Set(this.#history.toReversed())].map((value) => ({ label: excerpt(value, 300), value }));
    const text = await this.#screen.ask(search({ title: "Search what you have typed" }, choices));
    if (text !== undefined) this.fill(text);
  }

  async openInEditor(): Promise<void> {
    const editor = process.env.VISUAL || process.env.EDITOR || "vi";
    const folder = mkdtempSync(join(tmpdir(), "perdure-"));
    const file = join(folder, "message.md");
    try {
      writeFileSync(file, withTabs(this.getExpandedText()));
      // The variable may hold flags, as in `code --wait`.
      const edit = () => once(spawn("sh", ["-c", `${editor} "$1"`, "sh", file], { stdio: "inherit" }), "exit");
      const [code] = await this.#screen.handOver(edit);
      if (code !== 0)
        throw new PerdureError("editor-failed", `${editor} failed, so the message is unchanged. Check $EDITOR.`);
      this.fill(new TextDecoder().decode(readFileSync(file)).trimEnd());
    } finally {
      rmSync(folder, { recursive: true, force: true });
    }
  }
}

/** A path as it is typed, completed, or dropped on a terminal: in quotes, or with its spaces escaped. */
const PATH = /(?<!\S)@?(?:"([^"\n]{1,1000})"|'([^'\n]{1,1000})'|((?:\\.|[^\s\\]){1,1000}))/g;

/** The existing image files that a message names. */
export function imagesIn(text: string): string[] {
  const paths = [...text.matchAll(PATH)]
    .map(([, double, single, bare = ""]) => double ?? single ?? bare.replace(/\\(.)/g, "$1").replace(/[.,:;?!]$/, ""))
    .filter((path) => /\.(png|jpe?g|gif|webp)$/i.test(path))
    .map((path) => resolve(expandHome(path)));
  return [...new Set(paths)].filter(isFile);
}
