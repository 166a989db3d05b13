// Files that are written to the browser's private disk, and from there become downloads.

import { rethrow } from "./storage.js";

const FOLDER = "tunetab-downloads";
// The browser reads a file for as long as its download lasts, and does not say when that is over.
const KEPT_MS = 10 * 60_000;

async function openFolder() {
  const root = await navigator.storage.getDirectory();
  return root.getDirectoryHandle(FOLDER, { create: true });
}

// A file that another tab is still writing refuses, and is left to that tab.
async function removeWhenOld(folder, entry) {
  const left = KEPT_MS - (Date.now() - (await entry.getFile()).lastModified);
  if (left > 0) setTimeout(() => removeWhenOld(folder, entry).catch(() => {}), left);
  else await folder.removeEntry(entry.name);
}

/** Removes what closed tabs left behind. */
export async function sweepScratchFiles() {
  const folder = await openFolder();
  for await (const entry of folder.values()) await removeWhenOld(folder, entry).catch(() => {});
}

async function create() {
  const folder = await openFolder();
  const entry = await folder.getFileHandle(crypto.randomUUID(), { create: true });
  const access = await entry.createSyncAccessHandle();
  const guarded = (work) => (...args) => {
    try {
      return work(...args);
    } catch (error) {
      return rethrow(error);
    }
  };
  return {
    write: guarded((bytes, at) => access.write(bytes, { at })),
    read: guarded((count, at) => {
      const bytes = new Uint8Array(count);
      return bytes.subarray(0, access.read(bytes, { at }));
    }),
    async finish() {
      access.close();
      removeWhenOld(folder, entry).catch(() => {});
      return entry.getFile().catch(rethrow);
    },
    async discard() {
      access.close();
      await folder.removeEntry(entry.name).catch(() => {});
    },
  };
}

export const openScratchFile = () => create().catch(rethrow);
