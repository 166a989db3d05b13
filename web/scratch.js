// Files that are written to the browser's private disk, and from there become downloads.

import { rethrow } from "./storage.js";

const FOLDER = "tunetab-downloads";
// The browser reads a file for as long as its download lasts, and does not say when that is over.
const KEPT_MS = 10 * 60_000;
// An empty file with this after another's name says that the other is not whole yet.
const UNFINISHED = ".unfinished";

async function openFolder() {
  const root = await navigator.storage.getDirectory();
  return root.getDirectoryHandle(FOLDER, { create: true });
}

// Emptied first. The use that Chromium keeps on the disk leaves out what an access handle wrote,
// yet falls by the size of a removed file, and a use below zero reads as 4 GB after a restart.
async function remove(folder, entry) {
  const access = await entry.createSyncAccessHandle();
  try {
    access.truncate(0);
  } finally {
    access.close();
  }
  await folder.removeEntry(entry.name);
}

// A file that another tab is still writing refuses, and is left to that tab.
async function removeWhenOld(folder, entry) {
  const left = KEPT_MS - (Date.now() - (await entry.getFile()).lastModified);
  if (left > 0) setTimeout(() => removeWhenOld(folder, entry).catch(() => {}), left);
  else await remove(folder, entry);
}

// A living tab either has its file open, which refuses here, or has removed the mark.
async function removeIfAbandoned(folder, mark) {
  const entry = await folder.getFileHandle(mark.slice(0, -UNFINISHED.length));
  (await entry.createSyncAccessHandle()).close();
  await folder.removeEntry(mark);
  await remove(folder, entry);
}

// At once, since half a model may take the room that the next attempt needs.
async function removeAbandoned(folder) {
  for await (const name of folder.keys()) {
    if (name.endsWith(UNFINISHED)) await removeIfAbandoned(folder, name).catch(() => {});
  }
}

/** Removes what closed tabs left behind. */
export async function sweepScratchFiles() {
  const folder = await openFolder();
  await removeAbandoned(folder);
  for await (const entry of folder.values()) await removeWhenOld(folder, entry).catch(() => {});
}

async function create() {
  const folder = await openFolder();
  await removeAbandoned(folder);
  const entry = await folder.getFileHandle(crypto.randomUUID(), { create: true });
  const access = await entry.createSyncAccessHandle();
  const mark = entry.name + UNFINISHED;
  async function close() {
    await folder.removeEntry(mark).catch(() => {});
    access.close();
  }
  async function discard() {
    await close();
    await remove(folder, entry).catch(() => {});
  }
  await folder.getFileHandle(mark, { create: true }).catch(async (error) => {
    await discard();
    throw error;
  });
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
      await close();
      removeWhenOld(folder, entry).catch(() => {});
      return entry.getFile().catch(rethrow);
    },
    discard,
  };
}

export const openScratchFile = () => create().catch(rethrow);
