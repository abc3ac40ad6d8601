import { build } from "esbuild";
import { ROOT } from "./shell.mjs";

/**
 * Bundles TypeScript as CommonJS, leaving packages, and `loop-sdk` itself, to be loaded by name.
 * @param {Record<string, string>} entryPoints
 * @param {string} outdir
 */
export async function bundle(entryPoints, outdir) {
  const external = { packages: "external", external: ["loop-sdk"], tsconfigRaw: {} };
  await build({
    absWorkingDir: ROOT,
    entryPoints,
    outdir,
    bundle: true,
    platform: "node",
    target: "node20.17",
    ...external,
  });
}
