// IndexedDB as a few stores of bytes by string key. Python decides what the bytes mean.

import { openDB } from "./vendor/idb/index.js";

// Pyodide does not take a subclass of DOMException, such as QuotaExceededError, for an exception,
// and Python would then await the promise for ever.
export function rethrow({ name, message }) {
  throw Object.assign(new Error(message), { name });
}

// How a connection fails once the browser has dropped it, as Safari does to tabs in the background.
const CONNECTION_LOST = ["InvalidStateError", "UnknownError"];

async function writeAll(transaction, changes) {
  const requests = [transaction.done];
  try {
    for (const [store, key, buffer] of changes) {
      const records = transaction.objectStore(store);
      requests.push(buffer ? records.put(buffer, key) : records.delete(key));
    }
  } catch (error) {
    transaction.abort(); // or the changes before this one would be committed
    await Promise.allSettled(requests);
    throw error;
  }
  // The requests of an aborted transaction only say AbortError, even when the storage is full.
  await Promise.all(requests).catch((error) => Promise.reject(transaction.error ?? error));
}

/** Rejects with a VersionError, changing nothing, when the database is newer than `version`. */
export async function openStorage(name, version, stores) {
  const connect = () =>
    openDB(name, version, {
      upgrade(upgrading) {
        const missing = stores.filter((store) => !upgrading.objectStoreNames.contains(store));
        for (const store of missing) upgrading.createObjectStore(store);
      },
      // Lets a newer Tunetab in another tab upgrade the database.
      blocking: (_from, _to, event) => event.target.close(),
    });
  let database = await connect().catch(rethrow);

  // Any of the work below may be done twice without harm.
  async function connected(work) {
    const tried = database;
    try {
      return await work(tried);
    } catch (error) {
      if (!CONNECTION_LOST.includes(error.name)) throw error;
      tried.close();
      database = await connect();
      return work(database);
    }
  }

  return {
    read: (store, key) => connected((open) => open.get(store, key)).catch(rethrow),
    keys: (store) => connected((open) => open.getAllKeys(store)).catch(rethrow),

    /** Applies every [store, key, buffer] or none of them. A missing buffer deletes the key. */
    write: (changes, durability) =>
      connected((open) =>
        writeAll(open.transaction(stores, "readwrite", { durability }), changes),
      ).catch(rethrow),
  };
}
