"""The real CuPy, on the simulated device and, where there is one, on a GPU."""

import ctypes
import gc
import threading

import blockyard
import blockyard.cupy
import numpy as np
import pytest
from support import MIB, SIMULATED, allocated, isolated, keep_busy, needs_gpu, output_of, python

_PEER_ALREADY_ENABLED = 9
_PAGES, _SEGMENTS = 1, 2

_kept = []
_current = {}


def simulated_cupy(device=1, version=None):
    """Imports CuPy with the few runtime calls that surround an allocation replaced."""
    from cupy_backends.cuda.api import runtime

    integer, word, anything = ctypes.c_int, ctypes.c_ssize_t, ctypes.py_object
    text = ctypes.c_char_p
    name_of = ctypes.PYFUNCTYPE(text, anything)(("PyCapsule_GetName", ctypes.pythonapi))
    new = ctypes.PYFUNCTYPE(anything, ctypes.c_void_p, text, word)(
        ("PyCapsule_New", ctypes.pythonapi)
    )
    streams = {}
    _current["device"] = device

    def create_stream():
        stream = blockyard.Stream(device)
        streams[stream.handle] = stream
        return stream.handle

    for name, result, body in [
        ("getDevice", integer, lambda: _current["device"]),
        ("getDeviceCount", integer, lambda: device + 1),
        ("streamCreateWithPriority", word, create_stream),
        ("streamDestroy", anything, lambda: None),
    ]:
        function, signature = ctypes.PYFUNCTYPE(result)(body), name_of(runtime.__pyx_capi__[name])
        _kept.append((function, signature))
        runtime.__pyx_capi__[name] = new(ctypes.cast(function, ctypes.c_void_p), signature, 0)
    return real_cupy(version)


def real_cupy(version=None):
    import cupy

    cupy.__version__ = version or cupy.__version__  # Which chooses between two hooks.
    blockyard.cupy.install()
    return cupy


def block_of(array):

    class Info(ctypes.Structure):
        _fields_ = (
            ("size", ctypes.c_size_t),
            ("_", ctypes.c_uint64 * 5),
            ("stream", ctypes.c_size_t),
            ("__", ctypes.c_uint64 * 3),
            ("backing", ctypes.c_int),
        )

    info = Info(ctypes.sizeof(Info))
    describe = blockyard._native.library().blockyard_get_block_info
    assert describe(None, ctypes.c_void_p(array.data.ptr), ctypes.byref(info)) == 0
    return info


def stream_of(array):
    """The stream that the array's block was allocated for."""
    return block_of(array).stream


@isolated(**SIMULATED)
def test_arrays_use_the_current_device_and_stream():
    cupy = simulated_cupy()
    blockyard.cupy.install()
    first = cupy.empty(1000, "uint8")
    with cupy.cuda.Stream() as stream:
        second = cupy.empty(24, "uint8")
    assert (stream_of(first), stream_of(second)) == (0, stream.ptr)
    assert (allocated(0), allocated(1)) == (0, 1024)
    del first, second
    assert (cupy.empty(0).data.ptr, allocated(1)) == (0, 0)


@isolated(**SIMULATED)
def test_streams_that_are_gone_do_not_keep_memory_from_new_ones():
    cupy = simulated_cupy()
    for _ in range(8):
        with cupy.cuda.Stream(non_blocking=True):
            cupy.empty(64 * MIB, "uint8")
        blockyard._native.call("device_synchronize", 1)
    assert blockyard.stat("reserved_bytes.all.peak", 1) <= 3 * 64 * MIB


@pytest.mark.parametrize("version", ["14.1.0", "14.2.0"])
@isolated(BLOCKYARD_CONF="driver:simulated,limit:64MiB")
def test_out_of_memory_is_cupys_error_after_collecting_garbage(version):
    cupy = simulated_cupy(version=version)
    gc.disable()
    cycle = [cupy.empty(48 * MIB, "uint8")]
    cycle.append(cycle)
    del cycle
    _live = cupy.empty(48 * MIB, "uint8")
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError) as raised:
        cupy.empty(48 * MIB, "uint8")
    assert isinstance(raised.value.__cause__, blockyard.OutOfMemoryError)
    assert cupy.empty(MIB, "uint8").data.ptr


@isolated(**SIMULATED)
def test_other_failures_are_not_mistaken_for_a_full_device():
    with pytest.raises(blockyard.InvalidArgumentError, match="device is 5"):
        simulated_cupy(device=5).empty(1)


@isolated(BLOCKYARD_CONF="driver:simulated,host_limit:16MiB")
def test_pinned_memory_is_not_rounded_up_and_fails_as_cupy_expects():
    cupy = simulated_cupy()
    array = np.frombuffer(cupy.cuda.alloc_pinned_memory(5 * MIB), "uint8")
    array[:] = 1
    assert (array.size, allocated(blockyard.HOST)) == (5 * MIB, 5 * MIB)
    del array
    assert allocated(blockyard.HOST) == 0
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="cudaErrorMemoryAllocation"):
        cupy.cuda.alloc_pinned_memory(32 * MIB)


def is_refused(cupy, nbytes):
    try:
        cupy.empty(nbytes, "uint8")
    except cupy.cuda.memory.OutOfMemoryError:
        return True
    return False


@pytest.mark.parametrize("version", ["14.1.0", "14.2.0"])
@isolated(**SIMULATED)
def test_default_pool_counts_cupys_arrays_and_empties_the_cache(version):
    cupy = simulated_cupy(version=version)
    pool = cupy.get_default_memory_pool()
    assert isinstance(pool, cupy.cuda.MemoryPool)
    cupy.cuda.set_allocator(pool.malloc)  # Programs do this to undo a choice of their own.
    arrays = [cupy.empty(size, "uint8") for size in (1, 64 * MIB)]
    assert pool.used_bytes() == 512 + 64 * MIB
    assert pool.total_bytes() == blockyard.stat("reserved_bytes.all.current", 1)
    another_librarys = blockyard.Buffer(MIB, "uint8", device=1)
    assert pool.used_bytes() == 512 + 64 * MIB
    del arrays, another_librarys
    assert (pool.used_bytes(), pool.free_bytes()) == (0, pool.total_bytes())
    assert pool.n_free_blocks() >= 2
    pool.free_all_blocks()
    assert (pool.total_bytes(), pool.n_free_blocks()) == (0, 0)
    assert blockyard.stat("reserved_bytes.all.current", 1) == 0


@isolated(**SIMULATED)
def test_default_pinned_pool_empties_the_pinned_cache():
    cupy = simulated_cupy()
    pool = cupy.get_default_pinned_memory_pool()
    cupy.cuda.alloc_pinned_memory(5 * MIB)
    assert pool.n_free_blocks() == 1
    pool.free_all_blocks()
    assert blockyard.stat("reserved_bytes.all.current", blockyard.HOST) == 0


@isolated(BLOCKYARD_CONF="driver:simulated,limit:1GiB")
def test_set_limit_bounds_one_device_and_never_raises_blockyards_own():
    cupy = simulated_cupy()
    pool = cupy.get_default_memory_pool()
    pool.set_limit(64 * MIB)
    assert [blockyard.stat("limit_bytes", device) for device in (0, 1)] == [1024 * MIB, 64 * MIB]
    assert pool.get_limit() == 64 * MIB
    assert is_refused(cupy, 65 * MIB)
    for no_tighter in ({"fraction": 1}, {"size": 0}, {}):
        pool.set_limit(**no_tighter)
        assert pool.get_limit() == 1024 * MIB
        assert not is_refused(cupy, 65 * MIB)
    assert is_refused(cupy, 1025 * MIB)
    assert blockyard.stat("num_ooms", 1) == 1
    for bad in ({"fraction": 2}, {"size": -1}, {"size": 1, "fraction": 0.5}):
        with pytest.raises(ValueError, match="limit"):
            pool.set_limit(**bad)


@isolated(CUPY_GPU_MEMORY_LIMIT=1024, **SIMULATED)
def test_limit_smaller_than_a_page_allows_what_cupy_would():
    cupy = simulated_cupy()
    _live = cupy.empty(512, "uint8")
    assert (is_refused(cupy, 512), is_refused(cupy, 513)) == (False, True)


@isolated(CUPY_GPU_MEMORY_LIMIT="1%", **SIMULATED)
def test_cupys_limit_is_not_that_of_a_library_that_comes_later():
    cupy = simulated_cupy()
    limit = blockyard.memory_info(1)[1] // 100
    assert is_refused(cupy, limit + 1)
    assert blockyard.stat("limit_bytes", 1) == limit
    blockyard._libraries.require("onnxruntime")
    _large = blockyard.Buffer(2 * limit, "uint8", device=1)
    assert (is_refused(cupy, limit - 512), is_refused(cupy, limit + 1)) == (False, True)


@isolated(CUPY_GPU_MEMORY_LIMIT="lots", **SIMULATED)
def test_bad_limit_names_its_variable():
    with pytest.raises(ValueError, match="CUPY_GPU_MEMORY_LIMIT is 'lots'"):
        simulated_cupy().empty(1)


@isolated(**SIMULATED)
def test_with_several_devices_arrays_are_in_segments_which_the_runtime_can_open():
    assert block_of(simulated_cupy().empty(MIB)).backing == _SEGMENTS


@isolated(BLOCKYARD_CONF="driver:simulated,limit:64MiB,spill:128MiB")
def test_arrays_spill_though_there_are_several_devices():
    cupy = simulated_cupy()
    _array = cupy.empty(100 * MIB, "uint8")
    spilled = blockyard.stat("spilled_live_bytes", 1)
    assert spilled >= 36 * MIB
    unused = blockyard.stat("reserved_bytes.all.current", 1) - (100 * MIB - spilled)
    assert cupy.get_default_memory_pool().free_bytes() == unused


@isolated(BLOCKYARD_CONF="driver:simulated,backing:pages")
def test_pages_that_the_user_asks_for_are_opened_between_cupys_devices():
    cupy = simulated_cupy()
    for _current["device"] in (1, 0):
        assert block_of(cupy.empty(MIB)).backing == _PAGES
    enable = blockyard._native.library().blockyard_enable_peer_access
    assert enable(None, 0, 1) == enable(None, 1, 0) == _PEER_ALREADY_ENABLED


@pytest.mark.parametrize("handover", ["", "recorded_streams"])
def test_blocks_wait_for_all_streams_unless_the_user_says_otherwise(handover):
    code = (
        "import blockyard.cupy as p, blockyard as b; p.install(); print(b.get_option('handover'))"
    )
    result = python("-c", code, BLOCKYARD_CONF=handover and f"handover:{handover}")
    assert output_of(result) == (handover or "all_streams")


@isolated(**SIMULATED)
def test_installing_does_not_start_the_allocator():
    real_cupy()
    blockyard.configure(driver="cuda")  # Refused once the allocator exists.
    assert blockyard.get_option("driver") == "cuda"


@needs_gpu
@isolated()
def test_gpu_results_are_right_and_cupys_pool_is_unused():
    import cupy

    replaced = cupy.get_default_memory_pool()
    real_cupy()
    numbers = np.random.default_rng(0).random(8 * MIB)
    array = cupy.asarray(numbers)
    np.testing.assert_array_equal(cupy.sort(array)[::1000].get(), np.sort(numbers)[::1000])
    assert float(array.sum()) == pytest.approx(numbers.sum())
    assert allocated() >= numbers.nbytes
    assert blockyard.stat("requested_bytes.all.peak", blockyard.HOST) == numbers.nbytes
    assert replaced.total_bytes() == 0


@needs_gpu
@isolated(CUPY_GPU_MEMORY_LIMIT=256 * MIB)
def test_gpu_default_pool_limits_counts_and_empties():
    cupy = real_cupy()
    pool = cupy.get_default_memory_pool()
    array = cupy.ones(200 * MIB, "uint8")
    assert (pool.used_bytes(), is_refused(cupy, 100 * MIB)) == (200 * MIB, True)
    assert block_of(array).backing == (_PAGES if blockyard.device_count() == 1 else _SEGMENTS)
    del array
    pool.free_all_blocks()
    assert blockyard.stat("reserved_bytes.all.current") == 0


@needs_gpu
@isolated()
def test_gpu_out_of_memory_leaves_cupy_working():
    cupy = real_cupy()
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(2 * blockyard.memory_info()[1], "uint8")
    assert int(cupy.ones(10, "int32").sum()) == 10


@needs_gpu
@isolated()
def test_gpu_block_in_use_on_one_stream_is_not_overwritten_by_another():
    cupy = real_cupy()
    busy, other = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    with busy:
        source = cupy.full(64 * MIB, 1, "uint8")
        assert stream_of(source) == busy.ptr
        keep_busy(busy)
        copy = source.copy()
        del source
    with other:
        cupy.full(64 * MIB, 2, "uint8")
    cupy.cuda.Device().synchronize()
    assert int(copy.max()) == 1


@needs_gpu
@isolated()
def test_gpu_short_lived_streams_share_their_memory():
    cupy = real_cupy()
    for _ in range(20):
        with cupy.cuda.Stream(non_blocking=True):
            cupy.zeros(256 * MIB, "uint8")
        cupy.cuda.Device().synchronize()
    assert blockyard.stat("reserved_bytes.all.peak") <= 3 * 256 * MIB


@needs_gpu
@isolated(CUPY_CUDA_PER_THREAD_DEFAULT_STREAM=1)
def test_gpu_threads_with_their_own_default_streams():
    cupy = real_cupy()
    sums = {}

    def work(value):
        sums[value] = {int(cupy.full(MIB, value, "int64").sum()) for _ in range(50)}

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == {value: {value * MIB} for value in range(4)}


@needs_gpu
@isolated()
def test_gpu_captured_graph_keeps_its_temporaries():
    cupy = real_cupy()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        source = cupy.ones(MIB, "int32")
        result = source * 2 + 1
        stream.begin_capture()
        result = source * 2 + 1
        graph = stream.end_capture()
        bystanders = [cupy.zeros(MIB, "int32") for _ in range(8)]
        graph.launch()
        assert (int(result.min()), int(result.max())) == (3, 3)
        assert not any(array.any() for array in bystanders)


@needs_gpu
@isolated(BLOCKYARD_CONF="limit:1GiB")
def test_gpu_pytorch_and_cupy_take_turns_under_one_limit():
    import blockyard.torch
    import torch

    blockyard.torch.install()
    cupy = real_cupy()
    for value in range(4):
        assert int(torch.full((640 * MIB,), value, dtype=torch.uint8, device="cuda").max()) == value
        assert int(cupy.full(640 * MIB, value, "uint8").max()) == value
    assert 640 * MIB <= blockyard.stat("reserved_bytes.all.peak") <= 1.05 * 640 * MIB


def leave_an_array_behind(cupy):
    globals().update(array=cupy.empty(MIB), pinned=cupy.cuda.alloc_pinned_memory(MIB))


@isolated(**SIMULATED)
def test_exit_with_a_global_array_is_clean():
    leave_an_array_behind(simulated_cupy())


@needs_gpu
@isolated()
def test_gpu_exit_with_a_global_array_and_a_busy_stream_is_clean():
    cupy = real_cupy()
    globals()["stream"] = cupy.cuda.Stream().use()
    leave_an_array_behind(cupy)
    keep_busy(cupy.cuda.get_current_stream())
