"""Tensors in host memory, under the kernels and libraries that programs use."""

import contextlib

import blockyard
import pytest
from gpu import MIB, empty, filled, holds, limit_to, start

pytestmark = pytest.mark.gpu


def spilled():
    return blockyard.stat("spilled_live_bytes", 0)


@contextlib.contextmanager
def device_memory_left(mib):
    """With a little left, the first large tensor lies partly on the device."""
    import torch

    torch.cuda.empty_cache()
    blockyard.configure(spill="4GiB")
    limit_to(torch.cuda.memory_reserved() / MIB + mib)
    before = blockyard.stat("num_spills", 0)
    yield
    assert blockyard.stat("num_spills", 0) > before
    torch.cuda.set_per_process_memory_fraction(1.0)


def check_same_when_spilled(compute):
    """`compute` makes its own inputs, so that they spill too."""
    import torch

    def run():
        torch.manual_seed(0)
        return [tensor.cpu() for tensor in compute()]

    torch.use_deterministic_algorithms(True)
    expected = run()
    for mib in (0, 100):
        with device_memory_left(mib):
            torch.testing.assert_close(run(), expected, rtol=0, atol=0)


def with_gradients(function, *shapes):
    import torch

    def compute():
        inputs = [
            torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)
            for shape in shapes
        ]
        output = function(*inputs)
        output.float().square().sum().backward()
        return [output.detach(), *(tensor.grad for tensor in inputs)]

    return compute


def start_deterministic():
    return start(CUBLAS_WORKSPACE_CONFIG=":4096:8")


def test_cublas_forward_and_backward():
    torch = start_deterministic()
    check_same_when_spilled(with_gradients(torch.matmul, (65536, 1024), (1024, 64)))


def test_cudnn_convolution():
    torch = start_deterministic()
    check_same_when_spilled(with_gradients(torch.conv2d, (64, 32, 128, 128), (32, 32, 3, 3)))


def test_flash_attention():
    torch = start_deterministic()
    from torch.nn.attention import SDPBackend, sdpa_kernel

    attend = torch.nn.functional.scaled_dot_product_attention
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        check_same_when_spilled(with_gradients(attend, *[(128, 16, 256, 64)] * 3))


@pytest.mark.slow
def test_torch_compile():
    torch = start(TORCHINDUCTOR_COMPILE_THREADS="1")
    compiled = torch.compile(lambda x: (x.sin() * 2).softmax(-1))
    check_same_when_spilled(lambda: [compiled(torch.randn(32768, 1024, device="cuda"))])


@pytest.mark.slow
def test_triton_kernel_with_atomics():
    torch = start()
    from triton_kernels_for_tests import count_values

    def compute():
        values = torch.randint(256, (2**25,), device="cuda", dtype=torch.int32)
        counts = torch.zeros(256, device="cuda", dtype=torch.int32)
        count_values[(1024,)](values, counts, len(values) // 1024, 128)
        assert counts.sum() == 1024 * 128
        return [counts]

    check_same_when_spilled(compute)


@pytest.mark.slow
def test_cupy_arrays_and_dlpack():
    torch = start()
    import blockyard.cupy
    import cupy

    blockyard.cupy.install()
    empty(1)
    for mib in (0, 100):
        with device_memory_left(mib):
            array = cupy.arange(2**25, dtype="int64")
            assert spilled() > 0
            assert int(array.sum()) == 2**24 * (2**25 - 1)
            assert (array[-3:].get() == torch.from_dlpack(array)[-3:].cpu().numpy()).all()
            del array


@pytest.mark.slow
def test_nccl_collectives():
    start(NCCL_SOCKET_IFNAME="lo")
    import torch.distributed as dist

    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    with device_memory_left(0):
        given, taken = filled(32, 3), empty(32)
        dist.all_gather_into_tensor(taken, given)
        dist.all_to_all_single(given, taken + 1)
        assert holds(taken, 3) and holds(given, 4)
    dist.destroy_process_group()


def test_long_lived_tensor_comes_back_and_a_graph_still_uses_it():
    torch = start()
    filled(1, 0).add_(1)
    with device_memory_left(0):
        tensor = filled(200, 1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor.add_(1)
    graph.replay()
    assert spilled() == 200 * MIB
    assert any(segment["allocated_size"] >= 200 * MIB for segment in torch.cuda.memory_snapshot())
    with pytest.raises(RuntimeError, match="spilled"):
        tensor.untyped_storage()._share_cuda_()
    assert blockyard.unspill() == 0
    graph.replay()
    assert holds(tensor, 3)


def test_past_the_cap_the_usual_error_comes():
    torch = start(BLOCKYARD_CONF="limit:256MiB,spill:256MiB")
    tensor = filled(400, 1)
    with pytest.raises(torch.OutOfMemoryError, match="raise the `spill` option"):
        empty(200)
    assert holds(tensor, 1)
    assert torch.cuda.memory_reserved() <= 256 * MIB < torch.cuda.memory_allocated()
