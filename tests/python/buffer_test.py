import ctypes

import blockyard
import numpy as np
import pytest
from blockyard import Buffer
from support import MIB, allocated, isolated, keep_busy, needs_gpu, simulated  # noqa: F401


class Unversioned:
    """Offers a buffer as a producer from before DLPack 1.0 would."""

    def __init__(self, buffer):
        self.__dlpack__ = lambda stream=None: buffer.__dlpack__(stream=stream)
        self.__dlpack_device__ = buffer.__dlpack_device__


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", np.float16, np.dtype("c16")])
@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4)])
def test_both_protocols_describe_the_same_array(shape, dtype):
    buffer = Buffer(shape, dtype)
    expected = np.empty(shape, dtype)
    array = np.from_dlpack(buffer)
    assert (array.shape, array.dtype, array.strides) == (shape, expected.dtype, expected.strides)
    assert (array.ctypes.data, array.nbytes) == (buffer.ptr, buffer.nbytes)
    interface = buffer.__cuda_array_interface__
    assert (interface["shape"], interface["typestr"]) == (shape, expected.dtype.str)
    assert interface["data"] == (buffer.ptr, False)


def test_writes_reach_the_buffer():
    buffer = Buffer(3)
    np.from_dlpack(buffer)[:] = [97, 98, 99]
    assert ctypes.string_at(buffer.ptr, 3) == b"abc"


@pytest.mark.parametrize("wrap", [lambda buffer: buffer, Unversioned])
def test_memory_lasts_until_the_last_array_goes(wrap):
    buffer = Buffer(MIB)
    first, second = np.from_dlpack(wrap(buffer)), np.from_dlpack(wrap(buffer))
    del buffer, first
    assert allocated() == MIB
    del second
    assert allocated() == 0


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_capsule_that_nobody_takes_frees_its_share(version):
    capsule = Buffer(MIB).__dlpack__(max_version=version)
    assert ("versioned" in repr(capsule)) == bool(version)
    assert allocated() == MIB
    del capsule
    assert allocated() == 0


@pytest.mark.parametrize("stream", [None, 0])
def test_host_buffer_is_pinned_memory_that_numpy_can_write(stream):
    buffer = Buffer(3, device=blockyard.HOST, stream=stream)
    assert (buffer.device, allocated(blockyard.HOST), allocated()) == (blockyard.HOST, 3, 0)
    np.from_dlpack(buffer)[:] = [97, 98, 99]
    assert ctypes.string_at(buffer.__cuda_array_interface__["data"][0], 3) == b"abc"
    del buffer
    assert allocated(blockyard.HOST) == 0
    # With a stream, the free has not waited, so the block must not be reused yet.
    pending = blockyard.stat("pending_bytes.all.current", blockyard.HOST)
    assert pending == (0 if stream is None else 512)
    blockyard.empty_cache(blockyard.HOST)


@pytest.mark.parametrize("device", [0, blockyard.HOST])
def test_failure_counts_once(device):
    before = blockyard.stat("num_ooms", device)
    with pytest.raises(blockyard.OutOfMemoryError, match="asked for"):
        Buffer(2**45, device=device)
    assert blockyard.stat("num_ooms", device) == before + 1


def test_request_that_garbage_made_room_for_is_no_failure():
    blockyard.configure(limit="64MiB")
    cycle = [Buffer(64 * MIB)]
    cycle.append(cycle)
    del cycle
    assert Buffer(64 * MIB).ptr
    assert blockyard.stat("num_ooms") == 0


def test_empty_buffer_takes_no_memory():
    buffer = Buffer((0, 3), "float32")
    assert (buffer.ptr, allocated(), np.from_dlpack(buffer).shape) == (0, 0, (0, 3))


def test_array_interface_names_the_stream():
    stream = blockyard.Stream()
    named = [Buffer(1, stream=s).__cuda_array_interface__["stream"] for s in (None, 0, stream)]
    assert named == [None, 1, stream.handle]


def test_dlpack_consumer_on_another_stream_is_recorded():
    consumer = blockyard.Stream()
    Buffer(MIB, stream=0).__dlpack__(stream=1)
    assert blockyard.stat("pending.all.allocated") == 0
    Buffer(MIB, stream=0).__dlpack__(stream=consumer.handle)
    assert blockyard.stat("pending.all.allocated") == 1


@pytest.mark.parametrize("request_", [{"copy": True}, {"dl_device": (2, 5)}])
def test_copy_is_refused(request_):
    with pytest.raises(BufferError, match="in place"):
        Buffer(1).__dlpack__(**request_)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((-1,), "-1"), (((2**40, 2**40),), "too large"), ((1, "float99"), "float99")],
)
def test_bad_shape_or_type_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Buffer(*arguments)


def test_garbage_is_collected_before_giving_up():
    blockyard.configure(limit="64MiB")
    cycle = [Buffer(48 * MIB)]
    cycle.append(cycle)
    del cycle
    assert Buffer(48 * MIB).ptr


@needs_gpu
@isolated(XLA_PYTHON_CLIENT_PREALLOCATE="false")
def test_gpu_libraries_share_one_buffer():
    import cupy
    import jax
    import torch

    buffer = Buffer((256, 4), "float32")
    by_interface, by_dlpack = cupy.asarray(buffer), cupy.from_dlpack(buffer)
    by_interface[...] = 3
    tensor = torch.from_dlpack(buffer)
    tensor += 1
    array = jax.numpy.from_dlpack(buffer)
    assert float(array.sum()) == float(by_dlpack.sum()) == 4 * 1024
    pointers = by_interface.data.ptr, by_dlpack.data.ptr, tensor.data_ptr()
    assert {*pointers, array.unsafe_buffer_pointer()} == {buffer.ptr}
    del buffer, by_interface, by_dlpack, array
    assert allocated() == 4096


@needs_gpu
@isolated()
def test_gpu_buffer_with_no_stream_is_freed_only_after_all_work():
    import cupy

    stream = cupy.cuda.Stream(non_blocking=True)
    array = cupy.asarray(Buffer(MIB))
    keep_busy(stream)
    assert not stream.done
    del array
    assert stream.done
    assert allocated() == 0
