import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { chownSync, existsSync, readdirSync, realpathSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import pg from "pg";
import { folderOf, freePort, launch } from "./server.mjs";

/** Debian keeps each version's server off `PATH`. */
const DEBIAN = "/usr/lib/postgresql";

/**
 * @param {string} folder
 * @param {AbortSignal} signal
 */
export async function postgres(folder, signal) {
  const versions = existsSync(DEBIAN) ? readdirSync(DEBIAN).sort((a, b) => b - a) : [];
  const debian = versions.map((version) => join(DEBIAN, version, "bin"));
  const found = folderOf("initdb", debian);
  if (!found) throw new Error("Postgres is not installed. Get Debian's or conda-forge's package `postgresql`.");
  const bin = dirname(realpathSync(join(found, "initdb")));

  const [data, passwordFile, password] = [join(folder, "data"), join(folder, "password"), randomUUID()];
  writeFileSync(passwordFile, password, { mode: 0o600 });
  const options = { cwd: folder, env: { PATH: process.env.PATH } };
  // Postgres refuses to run as root.
  if (process.getuid() === 0) {
    [options.uid, options.gid] = ["-u", "-g"].map((flag) => Number(execFileSync("id", [flag, "nobody"])));
    for (const path of [folder, passwordFile]) chownSync(path, options.uid, options.gid);
  }
  const setUp = ["-D", data, "-U", "loop", "--pwfile", passwordFile, "-A", "scram-sha-256", "-E", "UTF8"];
  try {
    execFileSync(join(bin, "initdb"), [...setUp, "--no-locale", "--no-sync"], { ...options, stdio: "pipe" });
  } catch (error) {
    const hint = error.code === "EACCES" ? " As root it runs as `nobody`: install it where that user can read." : "";
    throw new Error(`${error.message}${hint}`);
  }

  const port = await freePort();
  const url = `postgres://loop:${password}@127.0.0.1:${port}/postgres`;
  const args = ["-D", data, "-h", "127.0.0.1", "-p", `${port}`, "-k", ""];
  await launch(join(bin, "postgres"), args, { ...options, signal }, async () => {
    const client = new pg.Client(url);
    await client.connect();
    await client.end();
  });
  return { TEST_POSTGRES_URL: url };
}
