"""Drives a generator on either host, returning plain values to compare."""

from tunetab.errors import TunetabError
from tunetab.generation.pool import GeneratorPool


async def greedy_tokens(device, source, prompts, *, together, alone):
    """`together` tokens for each prompt as one batch, then `alone` for the first by itself."""
    pool = GeneratorPool(device)
    try:
        generator = await pool.open(source, n_ctx=128, n_parallel=len(prompts))
        batch = await generator.complete_batch(prompts, {"temperature": 0, "n_predict": together})
        single = await generator.complete(prompts[0], {"temperature": 0, "n_predict": alone})
        return [result.token_ids for result in batch], single.token_ids
    finally:
        await pool.release_all()


async def session_through_indexed_db(device, source, ids):
    from tab_storage import openStorage

    from tunetab.tab.browser import BrowserHost
    from tunetab.tab.sessions import SessionStore

    host, before = BrowserHost("", None, openStorage, None, None), device.allocated_bytes
    saver = await GeneratorPool(device).open(source)
    await saver.advance(ids[:-1])
    await saver.save_session((await SessionStore.open(host))["talk"])
    await saver.release()

    store, loader = await SessionStore.open(host), await GeneratorPool(device).open(source)
    seen = {"names": await store.names()}
    seen["tokens_loaded"] = (await loader.load_session(store["talk"])).tokens_loaded
    await store["talk"].delete()
    try:
        await loader.load_session(store["talk"])
    except TunetabError as error:
        seen["after_deleting"] = str(error)
    seen["logits"] = await loader.step(ids[-1])
    await loader.release()
    return seen | {"leaked": device.allocated_bytes - before}
