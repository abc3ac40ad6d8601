// A Temporal cluster that the tests of one file share.

import { afterAll, vi } from "vitest";
import { startCluster } from "../../scripts/cluster/cluster.mjs";

/** Await it at the top of the file. It has one worker, and closes after the file's last test. */
export async function sharedCluster() {
  vi.setConfig({ testTimeout: 120_000 });
  const cluster = await startCluster({ heartbeatTimeoutMs: 10_000 });
  afterAll(() => cluster.close());
  await cluster.start();
  return cluster;
}
