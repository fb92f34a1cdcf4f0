"""blockyard.torch.region, pause and resume."""

import gc
import threading

import blockyard
import pytest
from blockyard.torch import region
from gpu import MIB, empty, filled, holds, keep_busy, limit_to, segment_of, start

pytestmark = pytest.mark.gpu


def reserved():
    return blockyard.stat("reserved_bytes.all.current", 0)


@pytest.mark.parametrize("settings", ["", "expandable_segments:False"])
def test_a_tag_is_on_pages_and_pauses_alone_after_its_queued_work(settings):
    torch = start(PYTORCH_CUDA_ALLOC_CONF=settings)
    outside = filled(64, 1)
    before = reserved()
    with region("weights"):
        weights = [filled(size, 1) for size in (0.001, 300)]
    assert segment_of(weights[1])["is_expandable"]
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    keep_busy(stream)
    with torch.cuda.stream(stream):
        weights[1].fill_(2)
    blockyard.pause("weights")
    assert reserved() == before == torch.cuda.memory_reserved()
    assert holds(outside + 1, 2)
    with pytest.raises(RuntimeError, match=r"tag 'weights'.*paused"), region("weights"):
        empty(1)
    blockyard.resume("weights")
    assert holds(weights[0], 1)
    assert holds(weights[1], 2)


def test_regions_nest_and_belong_to_their_thread():
    start()
    others = []
    with region("outer"):
        with region("inner"):
            others.append(filled(64, 1))
        thread = threading.Thread(target=lambda: others.append(filled(64, 1)))
        thread.start()
        thread.join()
        outer = filled(64, 1)
    blockyard.pause("outer")
    assert blockyard.stat("paused_bytes.all.current", 0) == outer.nbytes
    assert all(holds(tensor, 1) for tensor in others)


def test_a_backward_pass_has_the_tag_too():
    torch = start()
    weight = torch.ones(16 * MIB, device="cuda", requires_grad=True)
    before = reserved()
    with region("step"):
        (weight * weight).sum().backward()
    blockyard.pause("step")
    assert reserved() == before
    blockyard.resume("step")
    assert holds(weight.grad, 2)


def test_tagged_memory_packs_by_moving_pages():
    start()
    with region("step"):
        blocks = [filled(64, 1) for _ in range(8)][::2]
        moved = filled(192, 2)
    assert reserved() < 600 * MIB
    blockyard.pause("step")
    blockyard.resume("step")
    assert holds(moved, 2)
    assert all(holds(block, 1) for block in blocks)


def test_a_graph_works_while_the_tag_that_first_used_cublas_and_random_numbers_sleeps():
    torch = start()

    def capture(tag):
        graph = torch.cuda.CUDAGraph()
        with region(tag):
            # So thin a product makes cuBLAS use its workspace.
            x = torch.ones(16, 2**18, device="cuda")
            layer = torch.nn.Linear(2**18, 16, device="cuda").requires_grad_(False)

            def work():
                return x @ x.T, layer(x), torch.rand(4, device="cuda"), filled(200, 1).max()

            expected = work()[1].cpu()
            with torch.cuda.graph(graph):
                results = work()
        return graph, results, expected, work

    def check(graph, results, expected, work):
        graph.replay()
        for product, output, _, most in (results, work()):
            assert holds(product, 2**18)
            assert torch.allclose(output.cpu(), expected, atol=1e-3)
            assert most == 1

    first = capture("first")
    blockyard.pause("first")
    assert reserved() < 180 * MIB  # The workspaces are all that is left.
    second = capture("second")
    check(*second)
    blockyard.pause("second")
    blockyard.resume("first")
    check(*first)


def test_no_tag_pauses_everything_with_graphs_and_pools():
    torch = start()
    plain, pool, graph = filled(64, 1), torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    with torch.cuda.use_mem_pool(pool):
        pooled = filled(64, 2)
    with torch.cuda.graph(graph):
        result = plain + pooled
    blockyard.pause()
    assert reserved() == 0
    with pytest.raises(RuntimeError, match="paused"):
        empty(1)
    blockyard.resume()
    graph.replay()
    assert holds(result, 3)


def test_compiled_graphs_pause_with_their_tag():
    torch = start()
    step = torch.compile(lambda x: x * 2 + 1, backend="cudagraphs")
    x = filled(64, 1)
    before = reserved()
    for _ in range(4):
        with region("model"):
            assert holds(step(x), 3)
        blockyard.pause("model")
        assert reserved() <= before + 4 * MIB
        blockyard.resume("model")


def test_a_pause_during_a_capture_is_an_error_that_spares_the_capture():
    torch = start()
    graph = torch.cuda.CUDAGraph()
    with region("model"):
        x = filled(1, 1)
        with torch.cuda.graph(graph):
            y = x + 1
            with pytest.raises(blockyard.Error, match=r"tag 'model'.*capture"):
                blockyard.pause("model")
    graph.replay()
    assert holds(y, 2)


def test_a_resume_without_room_can_be_repeated():
    start()
    limit_to(512)
    with region("weights"):
        weights = filled(400, 1)
    blockyard.pause("weights")
    other = filled(400, 2)
    with pytest.raises(blockyard.OutOfMemoryError, match="tag 'weights'"):
        blockyard.resume("weights")
    del other
    blockyard.resume("weights")
    assert holds(weights, 1)


def test_a_graph_that_goes_while_paused_leaves_nothing():
    torch = start()
    graph = torch.cuda.CUDAGraph()
    with region("model"), torch.cuda.graph(graph):
        result = filled(64, 1)
    blockyard.pause("model")
    del graph, result
    gc.collect()
    torch.cuda.empty_cache()
    assert blockyard.stat("paused_bytes.all.current", 0) == blockyard.stat("backup_bytes", 0) == 0
    blockyard.resume("model")
