import asyncio

from hypothesis import given
from hypothesis import strategies as st

from raycap.serve.batching import Batcher

REQUESTS = st.lists(st.tuples(st.sampled_from(["a", "b", "bad"]), st.integers(0, 3), st.booleans()))


@given(REQUESTS)
def test_each_caller_gets_its_own_result_whoever_fails_or_hangs_up(requests):
    async def run(kind, items):
        assert 1 <= len(items) <= 3
        await asyncio.sleep(0)
        if kind == "bad":
            raise ValueError
        return [(kind, item) for item in items]

    async def main():
        batcher, tasks = Batcher(run, 3), []
        for n, (kind, turns, hangs_up) in enumerate(requests):
            tasks.append(asyncio.create_task(batcher(kind, n)))
            for _ in range(turns):
                await asyncio.sleep(0)
            if hangs_up:
                tasks[-1].cancel()
        return await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 60)

    for n, result in enumerate(asyncio.run(main())):
        kind, _, hangs_up = requests[n]
        if not hangs_up:
            assert isinstance(result, ValueError) if kind == "bad" else result == (kind, n)


def test_a_lone_request_goes_at_once_and_a_stuck_kind_holds_up_no_other():
    batches, go = [], asyncio.Event()

    async def run(kind, items):
        batches.append(items)
        if kind == "slow":
            await go.wait()
        return items

    async def main():
        batcher = Batcher(run, 16)
        slow = [asyncio.create_task(batcher("slow", 0))]
        for _ in range(2):  # turns of the loop, in which no timer could fire
            await asyncio.sleep(0)
        assert batches == [[0]]
        slow += [asyncio.create_task(batcher("slow", n)) for n in (1, 2, 3)]
        assert await asyncio.wait_for(batcher("quick", 9), 60) == 9
        go.set()
        await asyncio.gather(*slow)

    asyncio.run(main())
    assert batches == [[0], [9], [1, 2, 3]]
