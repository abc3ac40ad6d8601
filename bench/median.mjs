export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** The median time, over `rounds`, of the work that `prepare` gives. Preparing is not timed. */
export async function medianMs(rounds, prepare) {
  const times = [];
  for (let round = 0; round < rounds; round++) {
    const work = await prepare();
    const start = performance.now();
    await work();
    times.push(performance.now() - start);
  }
  return median(times);
}
