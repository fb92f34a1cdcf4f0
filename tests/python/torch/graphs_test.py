"""CUDA graphs and torch.compile."""

import sys

import pytest
from gpu import MIB, empty, filled, holds, moved_block, run, segment_of, start

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("pages", [True, False])
def test_a_graph_keeps_its_private_pool_until_it_is_deleted(pages):
    torch = start(PYTORCH_ALLOC_CONF=f"expandable_segments:{pages}")
    source = filled(32, 1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = (source + 1) * 2 + 1
    assert segment_of(result)["segment_pool_id"] == graph.pool()
    assert segment_of(result)["is_expandable"] == pages

    torch.cuda.empty_cache()
    others = [filled(32, 100) for _ in range(4)]
    source.fill_(2)
    graph.replay()
    assert holds(result, 7)
    assert all(holds(other, 100) for other in others)

    del graph, result, others, source
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= 2 * MIB  # The random generator's state.


def test_graphs_that_share_a_pool_share_their_temporaries():
    torch = start()
    source, result = filled(64, 1), empty(64)
    pool = torch.cuda.graph_pool_handle()
    graphs, reserved = [torch.cuda.CUDAGraph() for _ in range(3)], []
    for index, graph in enumerate(graphs):
        with torch.cuda.graph(graph, pool=pool):
            result.copy_((source + index) * 2)
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[2] == reserved[0]
    del graphs[0]
    torch.cuda.empty_cache()
    for graph, expected in zip(graphs, (4, 6)):
        graph.replay()
        assert holds(result, expected)


def test_a_capture_may_fork_streams_record_them_and_free_earlier_tensors():
    torch = start()
    source, _kept = moved_block(1)
    side, unrelated = torch.cuda.Stream(), torch.cuda.Stream()
    earlier = empty(8)
    earlier.record_stream(unrelated)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        main = torch.cuda.current_stream()
        del earlier
        first = source + 1
        side.wait_stream(main)
        with torch.cuda.stream(side):
            second = first * 3
        first.record_stream(side)
        del first
        third = source + 10
        main.wait_stream(side)
        result = second + third
    graph.replay()
    assert holds(result, 17)


def test_pinned_memory_that_a_graph_copies_from_is_not_reused():
    torch = start()
    result = empty(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        staging = torch.full((MIB,), 5, dtype=torch.uint8, pin_memory=True)
        result.copy_(staging, non_blocking=True)
        del staging
    torch.cuda.synchronize()
    others = [torch.zeros(MIB, dtype=torch.uint8, pin_memory=True) for _ in range(4)]
    graph.replay()
    assert holds(result, 5)

    del graph, others
    # The driver tells of a graph's end a little later, from its own thread.
    while torch.cuda.host_memory_stats()["allocated_bytes.current"] > 0:
        torch._C._host_emptyCache()


def test_a_capture_reuses_pinned_memory_that_it_has_not_copied_from():
    torch = start()
    counter, graph = empty(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += 1
        for _ in range(32):
            torch.empty(16 * MIB, dtype=torch.uint8, pin_memory=True)
    assert torch.cuda.host_memory_stats()["allocated_bytes.peak"] == 16 * MIB


def test_a_capture_reuses_what_a_joined_stream_used_if_the_settings_say_so():
    torch = start(PYTORCH_CUDA_ALLOC_CONF="graph_capture_record_stream_reuse:True")
    total, side, graph = filled(64, 0), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        main = torch.cuda.current_stream()
        for step in range(32):
            scratch = filled(64, step % 4)
            side.wait_stream(main)
            with torch.cuda.stream(side):
                torch.cuda._sleep(10**5)
                total += scratch
            scratch.record_stream(side)
            del scratch
            main.wait_stream(side)
    graph.replay()
    assert holds(total, 48)
    assert torch.cuda.memory_reserved() <= (64 + 68) * MIB


def test_a_checkpoint_brings_back_the_blocks_of_a_graph():
    torch = start()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [filled(3, 1), filled(0.25, 2)]
    addresses = {output.data_ptr() for output in outputs}
    state = torch._C._cuda_getCheckpointState(0, graph.pool())
    del outputs
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), set())
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), addresses)


@pytest.mark.slow
def test_graphed_callables_train():
    torch = start()
    model = torch.nn.Linear(64, 64).cuda()
    inputs = torch.randn(8, 64, device="cuda")
    expected = torch.autograd.grad(model(inputs).square().sum(), model.weight)[0]
    graphed = torch.cuda.make_graphed_callables(model, (torch.randn_like(inputs),))
    graphed(inputs).square().sum().backward()
    torch.testing.assert_close(model.weight.grad, expected)


def start_compiler(tmp_path):
    return start(TORCHINDUCTOR_CACHE_DIR=str(tmp_path), TORCHINDUCTOR_COMPILE_THREADS="1")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled_training_agrees_with_eager(mode, tmp_path):
    torch = start_compiler(tmp_path)

    def loss(weight, inputs):
        return (inputs * weight).sin().sum()

    compiled = torch.compile(loss, mode=mode)
    weight = torch.randn(1024, device="cuda", requires_grad=True)
    for _ in range(5):
        inputs = torch.randn(1024, device="cuda")
        weight.grad = None
        compiled(weight, inputs).backward()
        expected = torch.autograd.grad(loss(weight, inputs), weight)[0]
        torch.testing.assert_close(weight.grad, expected)


def record_a_new_branch(tmp_path):
    torch = start_compiler(tmp_path)
    from torch._inductor import cudagraph_trees

    first = torch.compile(lambda x: (x + 1, x + 2), mode="reduce-overhead")
    second = torch.compile(lambda x: x * 3, mode="reduce-overhead")
    for step in range(8):
        torch.compiler.cudagraph_mark_step_begin()
        one, two = first(torch.full((MIB,), float(step), device="cuda"))
        if step >= 4:
            del two
            values = second(one).cpu().unique().tolist()
            assert values == [(step + 1) * 3], (step, values[:9])
        values = one.cpu().unique().tolist()
        assert values == [step + 1], (step, values[:9])
    assert cudagraph_trees.get_container(0).tree_manager.debug_checkpointing_counter > 0


@pytest.mark.slow
def test_reduce_overhead_records_a_new_branch_from_a_checkpoint(tmp_path):
    """In a program of its own, which must also end cleanly."""
    output = run(sys.executable, "-X", "faulthandler", __file__, tmp_path)
    assert "Exception ignored" not in output, output[-4000:]


if __name__ == "__main__":
    record_a_new_branch(sys.argv[1])
