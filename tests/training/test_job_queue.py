import asyncio
from contextlib import asynccontextmanager

import pytest

from tunetab.errors import TunetabError
from tunetab.training.queue import JobQueue


class Killed(BaseException):
    pass


class MemoryQueue:
    """Once `dead`, it stores nothing more, as after a kill."""

    def __init__(self, data=None):
        self.data, self.dead, self.busy = data, False, False

    async def read(self):
        return self.data

    async def write(self, data):
        self.data = self.data if self.dead else data

    @asynccontextmanager
    async def editing(self):
        yield

    @asynccontextmanager
    async def running(self):
        self.busy = True
        try:
            yield
        finally:
            self.busy = self.dead = False

    async def is_running(self):
        return self.busy


class Bench:
    def __init__(self, *targets):
        self.store = MemoryQueue()
        self.queue = JobQueue(self.store)
        self.trained, self.step = [], 0
        for target in targets:
            asyncio.run(self.queue.add(target))

    def run(self, **jobs):
        """`jobs` are async functions by target. Any other job just ends well."""

        async def train(entry):
            self.trained.append(entry.target)
            return await jobs[entry.target]() if entry.target in jobs else True

        async def saved_step(_):
            return self.step

        asyncio.run(self.queue.run(train, saved_step=saved_step))

    def kill_in(self, target):
        async def die():
            self.store.dead = True
            raise Killed

        with pytest.raises(Killed):
            self.run(**{target: die})

    @property
    def states(self):
        return {entry.target: entry.state for entry in asyncio.run(self.queue.entries())}


def failing(error):
    async def job():
        raise error

    return job


def test_the_queue_goes_on_past_failures_and_retries_them():
    bench = Bench("a", "b", "c")
    bench.run(a=failing(TunetabError("No data.")), b=failing(KeyError("x")))
    assert bench.states == {"a": "failed", "b": "failed", "c": "done"}
    errors = [entry.error for entry in asyncio.run(bench.queue.entries())]
    assert errors == ["No data.", "KeyError: 'x'", None]
    asyncio.run(bench.queue.retry(2))
    bench.run()
    assert bench.trained == ["a", "b", "c", "b"]
    with pytest.raises(TunetabError, match="has not failed"):
        asyncio.run(bench.queue.retry(2))


def test_the_list_may_change_while_a_job_trains():
    bench = Bench("a", "b", "c")

    async def edit():
        await bench.queue.remove(2)
        await bench.queue.move((await bench.queue.add("d")).id, 0)
        with pytest.raises(TunetabError, match="is training"):
            await bench.queue.remove(1)
        with pytest.raises(TunetabError, match="already queued, as job 3"):
            await bench.queue.add("c")
        return True

    bench.run(a=edit)
    assert bench.trained == ["a", "d", "c"]


def test_a_stop_ends_the_queue_and_keeps_the_job():
    bench = Bench("a", "b")
    bench.run(a=lambda: asyncio.sleep(0, result=False))
    assert (bench.trained, bench.states) == (["a"], {"a": "waiting", "b": "waiting"})


def test_a_killed_job_goes_on_for_as_long_as_it_gets_further():
    bench = Bench("a", "b")
    for saved_step in (0, 0, 0, 5, 5, 5):
        bench.step = saved_step
        bench.kill_in("a")
        assert bench.states == {"a": "interrupted", "b": "waiting"}
    bench.run()
    assert (bench.trained, bench.states) == (["a"] * 6 + ["b"], {"a": "failed", "b": "done"})


@pytest.mark.parametrize(
    ("data", "message"),
    [(b'{"format_version": 2, "entries": 1}', "version 2"), (b'{"entries": [', "is damaged")],
)
def test_a_newer_or_damaged_list_is_left_untouched(data, message):
    store = MemoryQueue(data)
    with pytest.raises(TunetabError, match=message):
        asyncio.run(JobQueue(store).add("a"))
    assert store.data == data
