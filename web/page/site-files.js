// Starts the service worker of a static site.

/** Whether a whole copy of the site's files is stored. It is the newest, if that could be had. */
export async function storeFiles() {
  const registration = await navigator.serviceWorker.register("service-worker.js");
  await Promise.allSettled([registration.update()]);
  const worker = registration.installing ?? registration.waiting ?? registration.active;
  while (worker && !["activated", "redundant"].includes(worker.state)) {
    await new Promise((resolve) => worker.addEventListener("statechange", resolve, { once: true }));
  }
  return registration.active !== null;
}
