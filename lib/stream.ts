// A run's events as an async iterable.

import type { RunResult, SessionEvent, SessionListener } from "./types";

/** The events of one run. Leaving the loop early aborts it, and a run that fails throws at the loop's end. */
export interface RunStream<Result = RunResult> extends AsyncIterableIterator<SessionEvent> {
  /** What `prompt` would give. */
  readonly result: Promise<Result>;
}

export function streamOf<Result>(
  subscribe: (listener: SessionListener) => () => void,
  start: () => Promise<Result>,
  abort: () => void,
): RunStream<Result> {
  let events: SessionEvent[] = [];
  let next = 0;
  let state: "running" | "over" | "left" = "running";
  let waiting: (() => void)[] = [];
  const wake = (): void => {
    if (waiting.length === 0) return;
    for (const resolve of waiting) resolve();
    waiting = [];
  };
  const unsubscribe = subscribe((event) => {
    events.push(event);
    wake();
  });
  const result = start();
  const end = (): void => {
    unsubscribe();
    if (state === "running") state = "over";
    wake();
  };
  const over = result.then(end, end);

  const stream: RunStream<Result> = {
    result,
    [Symbol.asyncIterator]: () => stream,
    async next() {
      while (next === events.length && state === "running") {
        [events, next] = [[], 0];
        await new Promise<void>((resolve) => waiting.push(resolve));
      }
      if (next < events.length) return { done: false, value: events[next++] as SessionEvent };
      const report = state === "over";
      state = "left";
      if (report) await result;
      return { done: true, value: undefined };
    },
    async return() {
      if (state === "running") abort();
      [state, events, next] = ["left", [], 0];
      end();
      await over;
      return { done: true, value: undefined };
    },
  };
  return stream;
}
