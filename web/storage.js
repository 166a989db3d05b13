// IndexedDB as a few stores of bytes by string key. Python decides what the bytes mean.

import { openDB } from "./vendor/idb/index.js";

// Pyodide does not take a subclass of DOMException, such as QuotaExceededError, for an exception,
// and Python would then await the promise for ever.
export function rethrow({ name, message }) {
  throw Object.assign(new Error(message), { name });
}

/** Rejects with a VersionError, changing nothing, when the database is newer than `version`. */
export async function openStorage(name, version, stores) {
  const database = await openDB(name, version, {
    upgrade(upgrading) {
      for (const store of stores) upgrading.createObjectStore(store);
    },
    // Lets a newer Tunetab in another tab upgrade the database.
    blocking: () => database.close(),
  }).catch(rethrow);

  return {
    read: (store, key) => database.get(store, key).catch(rethrow),
    keys: (store) => database.getAllKeys(store).catch(rethrow),

    /** Applies every [store, key, buffer] or none of them. A missing buffer deletes the key. */
    async write(changes, durability) {
      const transaction = database.transaction(stores, "readwrite", { durability });
      const requests = changes.map(([store, key, buffer]) => {
        const records = transaction.objectStore(store);
        return buffer ? records.put(buffer, key) : records.delete(key);
      });
      await Promise.all([transaction.done, ...requests]).catch(rethrow);
    },
  };
}
