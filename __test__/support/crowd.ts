// Workspaces with very many entries.

import { linkSync, mkdirSync, writeFileSync } from "node:fs";

/** Adds `count` empty files to `dir`, and gives `dir`. Links are quicker to make than files. */
export function crowd(dir, count, ending = "") {
  const path = (at) => `${dir}/${at}${ending}`;
  for (let at = 0; at < count; at++) {
    if (at % 1000 === 0) writeFileSync(path(at), "");
    else linkSync(path(at - (at % 1000)), path(at));
  }
  return dir;
}

/** Adds `count` entries to `dir`, as folders of up to 999 files, and gives `dir`. */
export function crowdInFolders(dir, count) {
  for (let made = 0; made < count; made += 1000) {
    mkdirSync(`${dir}/${made}`);
    crowd(`${dir}/${made}`, Math.min(1000, count - made) - 1);
  }
  return dir;
}
