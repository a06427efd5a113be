from types import SimpleNamespace

from erc_services.backends.registry import ConversationRegistry
from erc_services.backends.shards.assignment import ConversationAssignments
from erc_services.runtime.state_directory import open_memory_store
from erc_stream import EndChunk, PauseChunk


def test_a_new_call_goes_to_the_least_loaded_worker_and_a_known_one_stays():
    clock = SimpleNamespace(now=1.0)
    with open_memory_store() as store:
        registry = ConversationRegistry(store, lambda: clock.now)
        assignments = ConversationAssignments(2, 2, registry, lambda: clock.now)

        def send_chunk(chunk):
            index = assignments.assign_conversation(chunk.conversation)
            registry.apply_chunk(chunk)
            return index

        indices = [send_chunk(PauseChunk(conversation=name)) for name in "abcd"]
        assert indices == [(0, 0), (1, 0), (0, 1), (1, 1)]
        send_chunk(EndChunk(conversation="c"))
        clock.now += 3_600
        assert send_chunk(PauseChunk(conversation="e")) == indices[2]
        assert send_chunk(PauseChunk(conversation="d")) == indices[3]
