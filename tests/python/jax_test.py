"""JAX on a GPU. jax/plug_in_cases.py has what needs none."""

import importlib.util
import warnings

import blockyard
import blockyard.jax
import numpy as np
import pytest
from support import MIB, allocated, isolated, needs_gpu

# The folder beside this file is found as a package with no origin.
if getattr(importlib.util.find_spec("jax"), "origin", None) is None:
    pytestmark = pytest.mark.skip("needs JAX")


def served_jax():
    import jax

    blockyard.jax.install()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "blockyard is off")
        jax.devices("gpu")
    return jax


def slow_products(jax, ones):
    """The trace of a power of the identity, which is 0 if anything has cleared it meanwhile."""
    return jax.lax.fori_loop(0, 50, lambda _, m: m @ m, jax.numpy.diag(ones)).trace()


@needs_gpu
@isolated()
def test_gpu_results_donation_and_stats_are_right_and_memory_goes_back():
    jax = served_jax()
    numbers = np.arange(4 * MIB, dtype="int32")
    array = jax.device_put(numbers)
    address = array.unsafe_buffer_pointer()
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    for _ in range(3):
        array = step(array)
    np.testing.assert_array_equal(jax.device_put(array, may_alias=False), numbers + 3)
    assert array.unsafe_buffer_pointer() == address
    device = array.device
    assert device.memory_stats()["bytes_in_use"] == allocated() >= numbers.nbytes
    del array
    jax.numpy.zeros(1).block_until_ready()
    blockyard.empty_cache()
    assert device.memory_stats()["pool_bytes"] <= 2 * MIB


@needs_gpu
@isolated(XLA_FLAGS="--xla_gpu_graph_min_graph_size=1")
def test_gpu_command_buffers_follow_arrays_that_move_and_survive_emptying_the_cache():
    jax = served_jax()
    step = jax.jit(lambda x: jax.lax.optimization_barrier(x[::-1] * 2)[::-1] + 1)
    kept = []
    for value in range(8):
        result = step(jax.device_put(np.full(8 * MIB, value, "int32")))
        assert (np.asarray(result) == 2 * value + 1).all()
        kept = [*kept[-1:], jax.device_put(np.zeros((value + 1) * 9 * MIB, "uint8"))]
        del result
        blockyard.empty_cache()


@needs_gpu
@isolated(XLA_FLAGS="--xla_gpu_autotune_level=0")
def test_gpu_cudnn_convolves():
    jax = served_jax()
    images, weights = np.ones((4, 8, 32, 32), "float32"), np.ones((16, 8, 3, 3), "float32")
    result = jax.lax.conv(images, weights, (1, 1), "VALID")
    np.testing.assert_array_equal(result, np.full((4, 16, 30, 30), 8 * 3 * 3))


@needs_gpu
@isolated(BLOCKYARD_CONF="limit:1GiB")
def test_gpu_running_out_is_jaxs_error_with_the_report_and_jax_goes_on():
    jax = served_jax()
    grow = jax.jit(lambda x: jax.numpy.full(x.size * 2**20, x[0]))
    for _ in range(2):  # The second call takes JAX's fast path.
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)RESOURCE_EXHAUSTED.*blockyard"):
            grow(np.ones(1024, "int32")).block_until_ready()
    assert int(grow(np.ones(1, "int32")).sum()) == 2**20


@needs_gpu
@isolated(BLOCKYARD_CONF="limit:1GiB", XLA_FLAGS="--xla_gpu_autotune_level=0")
def test_gpu_pytorch_shares_the_pool_and_arrays_pass_both_ways():
    import blockyard.torch
    import torch

    blockyard.torch.install(strict=True)
    jax = served_jax()
    tensor = torch.from_dlpack(jax.numpy.full(MIB, 3))
    array = jax.numpy.from_dlpack(torch.full((MIB,), 4, dtype=torch.int32, device="cuda"))
    assert (int(tensor.min()), int(tensor.max()), int(array.sum())) == (3, 3, 4 * MIB)

    # JAX frees its scratch memory as it queues the work, and the limit leaves PyTorch no other.
    compute = jax.jit(lambda ones: slow_products(jax, ones))
    for _ in range(3):
        result = compute(np.ones(8192, "float32"))
        assert int(torch.zeros(600 * MIB, dtype=torch.uint8, device="cuda").max()) == 0
        assert float(result) == 8192


@needs_gpu
@isolated(BLOCKYARD_CONF="limit:256MiB,spill:1GiB")
def test_gpu_arrays_beyond_the_limit_spill_and_can_be_copied():
    jax = served_jax()
    arrays = [jax.device_put(np.full(32 * MIB, value, "int32")) for value in range(3)]
    arrays.append(jax.device_put(arrays[-1], may_alias=False) + 1)
    assert [int(array.min()) for array in arrays] == [0, 1, 2, 3]
    assert np.asarray(arrays[-1]).max() == 3
    assert blockyard.stat("spilled_bytes.all.current") >= 256 * MIB


@needs_gpu
@isolated()
def test_gpu_arrays_and_compiled_functions_survive_a_pause():
    jax = served_jax()
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    array = step(jax.device_put(np.zeros(32 * MIB, "int32"))).block_until_ready()
    blockyard.pause()
    assert blockyard.stat("reserved_bytes.all.current") == 0
    blockyard.resume()
    assert (np.asarray(step(array)) == 2).all()
