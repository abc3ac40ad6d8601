import { join } from "node:path";
import { Connection } from "@temporalio/client";
import { conda } from "../conda.mjs";
import { folderOf, freePort, launch } from "./server.mjs";

/**
 * @param {string} folder
 * @param {AbortSignal} signal
 */
export async function temporal(folder, signal) {
  const bin = folderOf("temporal") ?? conda("temporalio-cli");
  const port = await freePort();
  const address = `127.0.0.1:${port}`;
  const args = ["server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", `${port}`, "--log-level", "error"];
  await launch(join(bin, "temporal"), args, { cwd: folder, env: { HOME: folder }, signal }, async () => {
    const connection = await Connection.connect({ address, connectTimeout: 1000 });
    await connection.workflowService.describeNamespace({ namespace: "default" }).finally(() => connection.close());
  });
  return { TEST_TEMPORAL_ADDRESS: address };
}
