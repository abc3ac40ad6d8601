// Checks of a store's own methods: leases, fencing and lines.

import { deepStrictEqual as equal, ok } from "node:assert";
import { setTimeout as sleep } from "node:timers/promises";
import type { SessionBatch, SessionStore } from "loop-sdk";

const LONG_MS = 60_000;
const SHORT_MS = 20;

/** The session's id serves as its workspace too, so that checks don't meet. */
const batch = (id: string, at: number, ...lines: string[]): SessionBatch => ({ at, lines, cwd: id, info: `"${at}"` });

async function take(store: SessionStore, id: string, leaseMs = LONG_MS): Promise<number> {
  const fence = await store.acquire(id, leaseMs);
  ok(
    typeof fence === "number" && Number.isSafeInteger(fence) && fence >= 0,
    `acquire gave ${fence} for a free session`,
  );
  return fence;
}

async function lapsed(store: SessionStore, id: string): Promise<number> {
  const fence = await take(store, id, SHORT_MS);
  await sleep(3 * SHORT_MS);
  return fence;
}

async function loadAll(store: SessionStore, id: string, from = 0): Promise<string[]> {
  const page = await store.load(id, from);
  return page.length === 0 ? [] : [...page, ...(await loadAll(store, id, from + page.length))];
}

/** @internal `a` and `b` are two stores on the same data, and `id` is new. */
export const METHOD_CHECKS: Record<string, (a: SessionStore, b: SessionStore, id: string) => Promise<void>> = {
  async "of many that ask for a lease at once, one gets it"(a, b, id) {
    for (let round = 0; round < 3; round++) {
      const fences = await Promise.all([a, b, a, b, a, b].map((store) => store.acquire(id, LONG_MS)));
      const given = fences.filter((fence) => typeof fence === "number");
      equal(given.length, 1);
      ok(await a.renew(id, given[0] as number, 0));
    }
  },

  async "a released lease is free at once, and its number is void"(a, b, id) {
    const fence = await take(a, id);
    ok(await a.append(id, fence, batch(id, 0, "0")));
    await a.release(id, fence);
    equal([await a.renew(id, fence, LONG_MS), await a.append(id, fence, batch(id, 1, "1"))], [false, false]);
    ok((await take(b, id)) > fence);
  },

  async "a writer whose session was taken over can change nothing"(a, b, id) {
    const stale = await lapsed(a, id);
    const fence = await take(b, id);
    ok(fence > stale);
    equal(await a.append(id, stale, batch(id, 0, '"stale"')), false);
    ok(await b.append(id, fence, batch(id, 0, '"new"')));
    equal(await a.append(id, stale, batch(id, 1, '"stale"')), false);
    equal([await a.renew(id, stale, 0), await a.delete(id, stale)], [false, false]);
    await a.release(id, stale);
    equal(await a.acquire(id, LONG_MS), undefined);
    equal([await loadAll(a, id), await a.list(id)], [['"new"'], ['"0"']]);
  },

  async "a lapsed lease that nobody took still writes, and can be renewed"(a, b, id) {
    const fence = await lapsed(a, id);
    ok(await a.append(id, fence, batch(id, 0, "0")));
    ok(await a.renew(id, fence, LONG_MS));
    equal(await b.acquire(id, LONG_MS), undefined);
  },

  async "an append that races a takeover is seen by the new writer, or refused"(a, b, id) {
    for (let round = 0; round < 20; round++) {
      const name = `${id}-${round}`;
      const stale = await take(a, name);
      await a.renew(name, stale, 0);
      const takeOver = take(b, name).then(() => b.load(name, 0));
      const [seen, written] = await Promise.all([takeOver, a.append(name, stale, batch(id, 0, "0"))]);
      equal(seen, written ? ["0"] : []);
    }
  },

  async "lines that are sent again are kept once"(a, b, id) {
    const fence = await take(a, id);
    ok(await a.append(id, fence, batch(id, 0, "0", "1")));
    ok(await a.append(id, fence, batch(id, 0, "0", "1", "2")));
    ok(await a.append(id, fence, batch(id, 0, "0", "1")));
    equal(await loadAll(b, id), ["0", "1", "2"]);
  },

  async "load gives the lines from any index, in order and unchanged"(a, b, id) {
    const fence = await take(a, id);
    const lines = Array.from({ length: 768 }, (_, n) => `{"n": ${n}.0, "a": "${"é".repeat(n % 250 ? 1 : 400_000)}"}`);
    for (const at of [0, 256, 512]) ok(await a.append(id, fence, batch(id, at, ...lines.slice(at, at + 256))));
    for (const from of [0, 1, 700, 768, 769]) equal(await loadAll(b, id, from), lines.slice(from));
    equal(await b.list(id), ['"512"']);
  },

  async "a session that has no lines is not listed"(a, b, id) {
    await take(a, id);
    equal([await b.load(id, 0), await b.list(id)], [[], []]);
  },

  async "numbers don't come round again after a delete"(a, b, id) {
    const stale = await lapsed(a, id);
    const fence = await take(b, id);
    ok(await b.append(id, fence, batch(id, 0, "0")));
    ok(await b.delete(id, fence));
    equal([await a.load(id, 0), await a.list(id)], [[], []]);
    ok((await take(b, id)) > fence);
    equal(await a.append(id, stale, batch(id, 0, "0")), false);
  },
};
