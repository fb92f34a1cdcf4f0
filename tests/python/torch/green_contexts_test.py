"""Programs that run in a green context, where the default stream is a stream apart."""

import pytest
from gpu import empty, filled, holds, keep_busy, limit_to, start

pytestmark = pytest.mark.gpu


def green_context(torch):
    """Makes one and runs the tests' kernels in it, since a first launch may wait for the GPU."""
    torch.cuda.Stream()  # PyTorch makes its pool of streams in whichever context is current.
    context = torch.cuda.green_contexts.GreenContext.create(16, 0)
    for switch in (context.set_context, context.pop_context):
        switch()
        torch.cuda._sleep(1)
        assert holds(filled(1, 1), 1)
    torch.cuda.empty_cache()
    return context


@pytest.mark.parametrize("backing", ["pages", "segments"])
def test_emptying_the_cache_waits_for_its_work(backing):
    torch = start(BLOCKYARD_CONF=f"backing:{backing}")
    context = green_context(torch)
    context.set_context()
    block = empty(64)
    keep_busy(torch.cuda.current_stream())
    block.fill_(1)
    del block
    torch.cuda.empty_cache()
    assert torch.cuda.current_stream().query()
    assert torch.cuda.memory_reserved() == 0
    context.pop_context()


@pytest.mark.parametrize("own_stream", [False, True])
def test_another_stream_gets_its_memory_only_after_its_work(own_stream):
    torch = start()
    context = green_context(torch)
    side = torch.cuda.Stream()
    limit_to(100)
    context.set_context()
    stream = torch.cuda.current_stream()
    if own_stream:
        stream = context.Stream()
        stream = torch.cuda.Stream(
            stream_id=stream.stream_id, device_index=0, device_type=stream.device_type
        )
    with torch.cuda.stream(stream):
        block = empty(64)
        keep_busy(stream)
        block.fill_(1)
    del block
    with torch.cuda.stream(side):
        block = filled(64, 2)
    context.pop_context()
    torch.cuda.synchronize()
    assert holds(block, 2)


def test_pinned_memory_is_kept_until_its_copy_has_run():
    torch = start()
    context = green_context(torch)
    context.set_context()
    target = empty(8)
    pinned = torch.ones(target.numel(), dtype=torch.uint8, pin_memory=True)
    keep_busy(torch.cuda.current_stream())
    target.copy_(pinned, non_blocking=True)
    del pinned
    torch.zeros(target.numel(), dtype=torch.uint8, pin_memory=True)
    assert holds(target, 1)
    context.pop_context()


def test_a_graph_is_captured_and_replayed_in_it():
    torch = start()
    context = green_context(torch)
    context.set_context()
    source = filled(8, 3)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = (source + 1) * 2
    source.fill_(4)
    graph.replay()
    assert holds(result, 10)
    context.pop_context()
