"""Calls the allocator as vLLM 0.35 and SGLang 1.0 do, and prints the size of the KV cache.

engines_test.py puts this file in a package of the engine's name. The model is a small stand-in.
"""

import contextlib
import ctypes
import gc
from ctypes import CFUNCTYPE, byref, c_int, c_size_t, c_uint64, c_void_p

import torch

MIB = 2**20
WIDTH = 2048
BUDGET = 3072 * MIB


def call(name, *arguments):
    assert ctypes.CDLL("libcuda.so.1")[name](*arguments) == 0, name


class Sleeper:
    """An allocator for a MemPool that can take the memory from under its addresses."""

    def __init__(self, is_awake=True):
        self.segments = {}
        self._is_awake = is_awake
        self._functions = (
            CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)(self._allocate),
            CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(self._free),
        )
        addresses = [ctypes.cast(function, c_void_p).value for function in self._functions]
        self.handle = torch._C._cuda_customAllocator(*addresses)

    def sleep(self):
        torch.cuda.synchronize()
        self._is_awake = False
        for address, size in self.segments.items():
            call("cuMemUnmap", c_uint64(address), c_size_t(size))

    def wake(self):
        self._is_awake = True
        for address, size in self.segments.items():
            self.map(address, size)

    def map(self, address, size):
        on_device_0, read_and_write = (1, 0), 3
        properties, page = (c_int * 8)(1, 0, *on_device_0), c_uint64()
        address, size, zero = c_uint64(address), c_size_t(size), c_uint64(0)
        call("cuMemCreate", byref(page), size, properties, zero)
        call("cuMemMap", address, size, zero, page, zero)
        call("cuMemRelease", page)
        call(
            "cuMemSetAccess", address, size, (c_int * 3)(*on_device_0, read_and_write), c_size_t(1)
        )

    def _allocate(self, size, device, stream):
        address, zero = c_uint64(), c_uint64(0)
        call("cuMemAddressReserve", byref(address), c_size_t(size), zero, zero, zero)
        self.segments[address.value] = size
        if self._is_awake:
            self.map(address.value, size)
        return address.value

    def _free(self, address, size, device, stream):
        self.segments.pop(address, None)


class Model:
    def __init__(self):
        torch.manual_seed(0)
        self.layers, self.workspace = [], None
        for _ in range(6):
            # A checkpoint's tensors are converted, which leaves large holes between small blocks.
            stored = torch.randn(3 * WIDTH, 4 * WIDTH, device="cuda")
            up = (stored[:WIDTH] / WIDTH).half()
            down = (stored[WIDTH : 2 * WIDTH] / WIDTH).half()
            del stored
            self.layers.append((up, down, torch.ones(3 * MIB, device="cuda")))

    def __call__(self, inputs):
        for up, down, scales in self.layers:
            inputs = inputs + (inputs @ up).relu() @ down.T * scales[:WIDTH].half()
            if self.workspace is None:
                self.workspace = tensor_of(12 * MIB)
        return inputs


def tensor_of(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def tokens(count):
    return torch.ones(count, WIDTH, dtype=torch.half, device="cuda")


def settle():
    """The engines then ask what the device has free, which other tests would blur."""
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


def capture(model, pool, between=lambda: None):
    """One graph for each batch size, largest first. Gives a function that checks them all."""
    graphs, stream = [], torch.cuda.Stream()
    for count in (256, 64, 8):
        inputs, graph = tokens(count), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            model(inputs)
        with torch.cuda.graph(graph, pool=pool, stream=stream):
            outputs = model(inputs)
            between()
            outputs = outputs * 2
        graphs.append((graph, inputs, outputs))

    def check():
        for graph, inputs, outputs in graphs:
            graph.replay()
            torch.testing.assert_close(outputs, model(inputs) * 2)

    return check


def open_to_other_ranks(tensor):
    """Custom all-reduce passes the base of a tensor to CUDA's own IPC."""
    base, size = c_uint64(), c_size_t()
    call("cuMemGetAddressRange_v2", byref(base), byref(size), c_uint64(tensor.data_ptr()))
    call("cuIpcGetMemHandle", ctypes.create_string_buffer(64), base)


def settings():
    return torch.cuda.memory._snapshot()["allocator_settings"]


@contextlib.contextmanager
def little_splitting(is_old):
    """vLLM 0.21 to 0.30 end this with a huge size. Later ones ask for the back end's name."""
    if not is_old and torch.cuda.memory.get_allocator_backend() != "native":
        yield
        return
    before = settings()["PYTORCH_CUDA_ALLOC_CONF"]
    torch.cuda.memory._set_allocator_settings(f"{before},max_split_size_mb:21".lstrip(","))
    yield
    after = "max_split_size_mb:17592186044415" if is_old else before
    torch.cuda.memory._set_allocator_settings(after)


def vllm(variant):
    torch.cuda.init()
    settle()
    sleeper, pools = Sleeper(), []

    def tagged():
        if variant != "sleep":
            return contextlib.nullcontext()
        pools.append(torch.cuda.MemPool(sleeper.handle))
        return torch.cuda.use_mem_pool(pools[-1])

    with tagged(), little_splitting(variant == "old"):
        model = Model()
    for segment in pools[0].snapshot() if pools else []:
        if segment["allocated_size"] == 0:
            size = sleeper.segments.pop(segment["address"])
            call("cuMemUnmap", c_uint64(segment["address"]), c_size_t(size))
    trimmed = sum(s["total_size"] for p in pools for s in p.snapshot() if s["allocated_size"] == 0)

    settle()
    torch.cuda.reset_peak_memory_stats()
    with little_splitting(variant == "old"):
        model(tokens(16384))
    reserved = settle()
    stats = torch.cuda.memory_stats()
    transient = stats["allocated_bytes.all.peak"] - stats["allocated_bytes.all.current"]

    # It captures once to learn what graphs will take, and again beside the KV cache.
    check = capture(model, torch.cuda.graph_pool_handle())
    for_graphs = settle() - reserved
    del check
    kv_bytes = BUDGET - (reserved - trimmed) - transient - for_graphs
    with tagged():
        cache = [tensor_of(kv_bytes // len(model.layers)).zero_() for _ in model.layers]
    check = capture(model, torch.cuda.graph_pool_handle())
    check()
    open_to_other_ranks(model(tokens(64)))

    if variant == "sleep":
        weights = [tensor for layer in model.layers for tensor in layer]
        saved = [torch.empty_like(w, device="cpu", pin_memory=True).copy_(w) for w in weights]
        sleeper.sleep()
        settle()
        tensor_of(BUDGET // 2).fill_(1)  # A trainer takes its turn.
        settle()
        sleeper.wake()
        for weight, copy in zip(weights, saved):
            weight.copy_(copy)
        assert cache[0].fill_(1)[-1].item() == 1
        check()
    print(kv_bytes)


def sglang(variant):
    torch.cuda.init()
    settle()
    assert torch.cuda.get_allocator_backend() == "native"
    had_pages = settings()["expandable_segments"]
    if had_pages:
        torch.cuda.memory._set_allocator_settings("expandable_segments:False")
    signals = tensor_of(8 * MIB)
    if had_pages:
        torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    open_to_other_ranks(signals)

    model = Model()
    reserved = settle()
    kv_bytes = BUDGET - reserved

    # The KV cache has addresses for more than the device holds, and memory under a part of them.
    arena = Sleeper(is_awake=False)
    arena_pool = torch.cuda.MemPool(arena.handle, no_split=True)
    with torch.cuda.use_mem_pool(arena_pool):
        cache = [tensor_of(torch.cuda.mem_get_info()[1] // 2) for _ in range(3)]
    for layer in cache:
        assert layer.data_ptr() in arena.segments
        arena.map(layer.data_ptr(), 64 * MIB)
        layer[: 64 * MIB].zero_()

    # For a collective, a capture steps out of its own pool and into a registered one.
    graph_pool, registered = torch.cuda.graph_pool_handle(), Sleeper()
    symmetric = torch.cuda.MemPool(registered.handle)

    def reduce():
        torch._C._cuda_endAllocateToPool(0, graph_pool)
        torch._C._cuda_beginAllocateCurrentThreadToPool(0, symmetric.id)
        assert tensor_of(4 * MIB).zero_().data_ptr() in registered.segments
        torch._C._cuda_endAllocateToPool(0, symmetric.id)
        torch._C._cuda_releasePool(0, symmetric.id)
        torch._C._cuda_beginAllocateCurrentThreadToPool(0, graph_pool)

    check = capture(model, graph_pool, reduce)
    # A plain pool for each image that it prepares.
    for _ in range(3):
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            tensor_of(40 * MIB).fill_(1)
        del pool
        check()
    print(kv_bytes)
