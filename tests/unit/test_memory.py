import random

from ucx_check.worker.memory import HostMemory


def test_a_buffer_is_filled_to_its_last_byte_and_any_changed_byte_shows():
    chance, memory = random.Random(6), HostMemory()
    for _ in range(200):
        size, block = chance.randint(1, 300), chance.randbytes(chance.randint(1, 40))
        first, second = memory.allocate(size), memory.allocate(size)
        for buffer in (first, second):
            memory.fill(buffer, block)
        assert first == (block * size)[:size] and memory.equal(first, second)
        second[chance.randrange(size)] ^= 1
        assert not memory.equal(first, second)
