// The terminal, from the top: the transcript, what is under way, the editor and a footer. The library draws them.

import { constants } from "node:os";
import { type Component, Container, ProcessTerminal, setCapabilities, TuiMainScreen } from "@earendil-works/pi-tui";
import { clip, plain, type Rows } from "./rows";
import type { Style } from "./style";

/** A narrower terminal gets rows of this width, cut off. */
const MIN_WIDTH = 12;

/** A part of the transcript. It keeps its rows, so a frame costs little however long the transcript is. */
class Block implements Component {
  #drawn: { width: number; rows: string[] } | undefined;

  constructor(private readonly draw: (width: number) => string[]) {}

  invalidate(): void {
    this.#drawn = undefined;
  }

  render(width: number): string[] {
    if (this.#drawn?.width !== width) this.#drawn = { width, rows: this.draw(width) };
    return this.#drawn.rows;
  }
}

export class Screen {
  readonly tui = new TuiMainScreen(new ProcessTerminal(), true);
  readonly #transcript = new Container();
  #isExpanded = false;

  /** `live` is below the transcript, and is drawn anew for each frame. */
  open(live: Rows): void {
    // This also keeps the library from running a program to find out.
    setCapabilities({ images: null, hyperlinks: false, trueColor: false });
    this.tui.addChild(this.#transcript);
    this.tui.addChild({ render: (width) => this.#draw(live, width), invalidate() {} });
    this.tui.start();
  }

  /** Adds to the transcript. Gives a function to call when `rows` has changed. */
  add(rows: Rows): () => void {
    const block = new Block((width) => this.#draw(rows, width));
    this.#transcript.addChild(block);
    this.refresh();
    return () => {
      block.invalidate();
      this.refresh();
    };
  }

  /** Like `add`, after an empty row. */
  addParagraph(rows: Rows): () => void {
    this.add(() => [""]);
    return this.add(rows);
  }

  say(text: string, style?: Style): void {
    this.add(plain(text, style));
  }

  refresh(): void {
    this.tui.requestRender();
  }

  toggleExpanded(): void {
    this.#isExpanded = !this.#isExpanded;
    this.#transcript.invalidate();
    this.refresh();
  }

  /** Gives the terminal back to the shell, until that continues this job. A system without job control does nothing. */
  suspend(): void {
    if (!("SIGTSTP" in constants.signals)) return;
    this.tui.stop();
    process.kill(0, "SIGTSTP");
    this.tui.start();
    this.tui.requestRender(true);
  }

  /** Leaves only the transcript on the screen, and restores the terminal. */
  async close(): Promise<void> {
    this.tui.clear();
    this.tui.addChild(this.#transcript);
    // The library's last write is a space at the cursor, which must not land on text.
    this.add(() => [""]);
    this.tui.renderNow();
    // Otherwise the shell would get the terminal's late replies, and its reports of released keys.
    await this.tui.terminal.drainInput(500);
    this.tui.stop();
  }

  /** The library fails on a row that is too wide. */
  #draw(rows: Rows, width: number): string[] {
    return rows(Math.max(width, MIN_WIDTH), this.#isExpanded).map((row) => clip(row, width));
  }
}
