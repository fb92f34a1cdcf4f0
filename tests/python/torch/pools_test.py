"""torch.cuda.MemPool."""

import ctypes
import os
from ctypes import CFUNCTYPE, c_int, c_size_t, c_void_p

import pytest
from gpu import MIB, cudart, empty, filled, holds, limit_to, segment_of, start

pytestmark = pytest.mark.gpu


class OwnAllocator:
    """Gives out cudaMalloc's memory, and lists what it has not got back."""

    def __init__(self, torch):
        self.segments = {}
        self._functions = (
            CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)(self._allocate),
            CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(self._free),
        )
        addresses = [ctypes.cast(function, c_void_p).value for function in self._functions]
        self.handle = torch._C._cuda_customAllocator(*addresses)

    def _allocate(self, size, device, stream):
        address = c_void_p()
        if cudart().cudaMalloc(ctypes.byref(address), c_size_t(size)) == 0:
            self.segments[address.value] = size
        return address.value

    def _free(self, address, size, device, stream):
        del self.segments[address]
        cudart().cudaFree(c_void_p(address))


def test_a_pool_takes_its_threads_tensors_and_keeps_their_memory():
    torch = start()
    torch.cuda.init()
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        inside = empty(30)
    assert pool.use_count() == 1
    assert segment_of(inside)["segment_pool_id"] == pool.id
    assert segment_of(inside)["is_expandable"]
    assert segment_of(empty(30))["segment_pool_id"] == (0, 0)

    del inside
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == sum(s["total_size"] for s in pool.snapshot()) >= 30 * MIB
    del pool
    assert torch.cuda.memory_reserved() == 0


def test_deleting_a_pool_leaves_the_cache_of_other_tensors():
    torch = start()
    empty(1024)
    for mib in (0, 64):
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            filled(mib, 1)
        del pool
        assert torch.cuda.memory_reserved() == 1024 * MIB


def test_a_pool_gets_segments_once_there_is_a_process_group():
    torch = start()
    torch.cuda.init()
    pool = torch.cuda.MemPool()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    with torch.cuda.use_mem_pool(pool):
        assert not segment_of(empty(30))["is_expandable"]
    assert segment_of(empty(30))["is_expandable"]


def test_a_pool_may_have_the_room_of_cached_segments():
    torch = start(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:False")
    limit_to(800)
    filled(500, 1)
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        assert holds(filled(400, 2), 2)
    assert torch.cuda.memory_reserved() == 400 * MIB


def test_a_pool_gets_segments_from_its_own_allocator_and_gives_them_back():
    torch = start()
    torch.cuda.init()
    own = OwnAllocator(torch)
    pool = torch.cuda.MemPool(own.handle)
    with torch.cuda.use_mem_pool(pool):
        tensors = [filled(30, 1), filled(0.5, 2)]
        with pytest.raises(torch.OutOfMemoryError):
            empty(2**20)
    assert {s["address"]: s["total_size"] for s in pool.snapshot()} == own.segments
    assert len(own.segments) == 2

    del pool
    assert holds(tensors[0] + 1, 2)
    del tensors
    torch.cuda.empty_cache()
    assert own.segments == {}


def test_a_graph_can_use_a_pool_with_its_own_allocator():
    torch = start()
    source = filled(8, 1)
    own = OwnAllocator(torch)
    pool = torch.cuda.MemPool(own.handle)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool.id):
        result = source + 2
    graph.replay()
    assert holds(result, 3)
    assert segment_of(result)["address"] in own.segments
    del graph, result, pool
    assert own.segments == {}


def test_a_pool_can_serve_others_when_memory_runs_out():
    torch = start()
    limit_to(96)
    pool = torch.cuda.MemPool(use_on_oom=True)
    with torch.cuda.use_mem_pool(pool):
        address = empty(80).data_ptr()
    assert empty(64).data_ptr() == address
    assert torch.cuda.memory_stats()["num_ooms"] == 0


def test_a_pool_that_does_not_split_gives_each_tensor_a_segment():
    torch = start()
    torch.cuda.init()
    pool = torch.cuda.MemPool(no_split=True)
    for _ in range(2):
        with torch.cuda.use_mem_pool(pool):
            tensors = [empty(mib) for mib in (0.25, 0.25, 3, 3)]
        assert {t.data_ptr() for t in tensors} == {s["address"] for s in pool.snapshot()}
        del tensors
