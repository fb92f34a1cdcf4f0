"""The profiler's memory view, snapshots and memory history."""

import pickle

import pytest
from gpu import MIB, empty, limit_to, moved_block, segment_of, start

pytestmark = pytest.mark.gpu


def test_the_profiler_sees_allocations_and_frees():
    torch = start()
    empty(1)
    cpu = torch.profiler.ProfilerActivity.CPU
    with torch.profiler.profile(activities=[cpu], profile_memory=True) as profile:
        tensor = empty(4)
        del tensor
    usage = {event.key: event.self_device_memory_usage for event in profile.key_averages()}
    assert usage["aten::empty"] == 4 * MIB
    assert usage["[memory]"] == -4 * MIB


def test_a_snapshot_adds_up_and_shows_each_block_where_its_tensor_points():
    torch = start()
    block, kept = moved_block(0)
    segments = torch.cuda.memory_snapshot()
    assert sum(segment["total_size"] for segment in segments) == torch.cuda.memory_reserved()
    assert sum(segment["allocated_size"] for segment in segments) == torch.cuda.memory_allocated()
    live = {
        (shown["address"], shown["requested_size"])
        for segment in segments
        for shown in segment["blocks"]
        if shown["state"] == "active_allocated"
    }
    assert live == {(tensor.data_ptr(), tensor.nbytes) for tensor in (block, *kept)}


def replay_backwards(snapshot):
    """Makes the demands that PyTorch's viewer makes of a history, and gives its peak."""

    def units(address, size):
        return set(range(address // 512, (address + size + 511) // 512))

    mapped = set()
    for segment in snapshot["segments"]:
        mapped |= units(segment["address"], segment["total_size"])
    peak = len(mapped)
    for event in reversed(snapshot["device_traces"][0]):
        touched = units(event.get("addr", 0), event["size"])
        if event["action"] in ("segment_unmap", "segment_free"):
            mapped |= touched
        elif event["action"] not in ("oom", "snapshot"):
            is_mapped = touched <= mapped
            assert is_mapped, event
            if event["action"] in ("segment_map", "segment_alloc"):
                mapped -= touched
        peak = max(peak, len(mapped))
    return peak * 512


def test_history_has_stacks_and_opens_in_the_viewer(tmp_path):
    torch = start()
    from torch.cuda import _memory_viz

    torch.cuda.memory._record_memory_history(stacks="python")
    with torch.profiler.record_function("a step"):
        moved_block(0)
    torch.cuda.empty_cache()
    block, _kept = moved_block(0)
    limit_to(1024)
    with pytest.raises(torch.OutOfMemoryError):
        empty(1024)
    torch.cuda.memory._dump_snapshot(tmp_path / "snapshot.pickle")
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())

    trace = snapshot["device_traces"][0]
    expected = {"alloc", "free_requested", "free_completed", "segment_map", "segment_unmap", "oom"}
    assert {event["action"] for event in trace} >= expected
    assert [event["time_us"] for event in trace] == sorted(event["time_us"] for event in trace)
    (shown,) = segment_of(block)["blocks"]
    allocation = next(event for event in trace if event["action"] == "alloc")
    for stack in (shown["frames"], allocation["frames"]):
        assert "moved_block" in [frame["name"] for frame in stack]
    assert "a step" in [note["name"] for note in snapshot["external_annotations"]]
    assert replay_backwards(snapshot) == torch.cuda.max_memory_reserved()
    assert "total_reserved" in _memory_viz.segsum(snapshot)
    assert "entries" in _memory_viz.trace(snapshot)
    assert "<html>" in _memory_viz.trace_plot(snapshot)

    torch.cuda.memory._record_memory_history(None)
    empty(1)
    assert torch.cuda.memory._snapshot()["device_traces"][0] == []


@pytest.mark.parametrize("context", ["state", "alloc"])
def test_a_segment_has_a_stack_only_if_the_history_has_them(context):
    torch = start()
    torch.cuda.memory._record_memory_history(context=context, stacks="python")
    assert bool(segment_of(empty(64))["frames"]) == (context == "alloc")


def test_emptying_the_cache_is_entered_with_its_stack():
    torch = start()
    torch.cuda.memory._record_memory_history(stacks="python")
    empty(64)
    torch.cuda.empty_cache()
    last = torch.cuda.memory._snapshot()["device_traces"][0][-1]
    assert last["action"] == "segment_unmap"
    assert last["frames"][0]["name"] == "empty_cache"
