"""The real JAX and its real CUDA plug-in, over stub_cuda.cc. releases_test.py runs these."""

import ctypes
import gc
import os
import sys
import time
import warnings

import blockyard
import blockyard.jax
import numpy as np
import pytest
from support import MIB, SIMULATED, allocated, isolated, output_of, python

_PEER_ALREADY_ENABLED = 9


def stubbed_jax():
    blockyard._native.library()  # Which the stub needs.
    import jax

    sys.modules["jax._src.hardware_utils"].has_visible_nvidia_gpu = lambda: True
    return jax


def served_jax():
    jax = stubbed_jax()
    blockyard.jax.install()
    blockyard.jax.install()
    return jax


def put(jax, mib, device=0):
    """An array of sevens."""
    array = jax.device_put(np.full(int(mib * MIB), 7, "uint8"), jax.devices("gpu")[device])
    return array.block_until_ready()


def eventually(condition):
    """XLA's threads drop their references when they get to it."""
    for _ in range(30_000):
        if condition():
            return True
        time.sleep(0.001)
    return False


def own_allocations():
    return ctypes.CDLL("libcuda.so.1").StubOwnAllocations()


@isolated(**SIMULATED)
def test_arrays_live_in_blockyard_on_their_own_devices_which_are_peers():
    jax = served_jax()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        first = put(jax, 4)
    second = jax.device_put(first, jax.devices()[1])
    assert np.asarray(second).min() == 7
    assert (allocated(0), allocated(1), own_allocations()) == (4 * MIB, 4 * MIB, 0)
    enable = blockyard._native.library().blockyard_enable_peer_access
    assert enable(None, 0, 1) == enable(None, 1, 0) == _PEER_ALREADY_ENABLED
    assert blockyard.jax._checks.TRIAL_VARIABLE not in os.environ

    stats = first.device.memory_stats()
    assert stats["bytes_in_use"] == stats["peak_bytes_in_use"] == 4 * MIB
    assert stats["pool_bytes"] == blockyard.stat("reserved_bytes.all.current", 0)
    assert stats["bytes_limit"] == blockyard.memory_info(0)[1]

    del first, second
    assert eventually(lambda: allocated(0) == allocated(1) == 0)
    blockyard.empty_cache(0)
    assert jax.devices()[0].memory_stats()["pool_bytes"] == 0


@isolated(BLOCKYARD_CONF="driver:simulated,limit:32MiB")
def test_running_out_is_jaxs_error_with_blockyards_report():
    jax = served_jax()
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)RESOURCE_EXHAUSTED.*32\.00 MiB"):
        put(jax, 64)
    assert put(jax, 8).device.memory_stats()["bytes_limit"] == 32 * MIB


@isolated(BLOCKYARD_CONF="driver:simulated,limit:32MiB,spill:256MiB")
def test_an_array_beyond_the_limit_spills_and_is_freed():
    array = put(served_jax(), 64)
    assert np.asarray(array).min() == 7
    assert blockyard.stat("spilled_bytes.all.current", 0) >= 32 * MIB
    assert array.device.memory_stats()["pool_bytes"] >= 64 * MIB
    del array
    assert eventually(lambda: allocated() == 0)


@isolated(XLA_PYTHON_CLIENT_MEM_FRACTION=2**-11, **SIMULATED)
def test_memory_fraction_is_a_limit():
    jax = served_jax()
    limit = blockyard.memory_info(0)[1] // 2**11
    assert put(jax, 1).device.memory_stats()["bytes_limit"] == limit
    assert blockyard.stat("limit_bytes", 0) == limit
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)RESOURCE_EXHAUSTED.*MEM_FRACTION"):
        put(jax, limit / MIB + 1)
    with pytest.raises(blockyard.OutOfMemoryError, match="raise XLA_PYTHON_CLIENT_MEM_FRACTION"):
        blockyard.Buffer(limit + 1, device=0)


@isolated(XLA_PYTHON_CLIENT_PREALLOCATE="false", **SIMULATED)
def test_a_second_client_is_served_and_it_is_too_late_to_install_after_the_first():
    jax = stubbed_jax()
    jax.devices()
    with pytest.raises(blockyard.Error, match="already started"):
        blockyard.jax.install()
    from jax.extend.backend import clear_backends

    for _ in range(2):
        clear_backends()
        gc.collect()
        blockyard.jax.install()
        array = put(jax, 4)
        assert allocated() == 4 * MIB
        del array
        assert eventually(lambda: allocated() == 0)


@pytest.mark.parametrize("cause", ["bfc", "stream-ordered", "trial allocation"])
@isolated(XLA_PYTHON_CLIENT_PREALLOCATE="false", **SIMULATED)
def test_jax_keeps_its_own_allocator_with_one_warning(cause):
    jax = served_jax()
    if cause == "bfc":
        os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "bfc"
    elif cause == "stream-ordered":
        os.environ["STUB_HAS_NO_POOLS"] = "1"
    else:  # As if the plug-in found its driver calls in another way.
        function = blockyard._glue.function
        blockyard._glue.function = lambda name: bool if name == "JaxRedirect" else function(name)
    with pytest.warns(UserWarning, match=f"blockyard is off for JAX: .*{cause}") as caught:
        array = put(jax, 4)
    assert len(caught) == 1
    assert (np.asarray(array).min(), allocated()) == (7, 0)
    assert array.device.memory_stats()["pool_bytes"] >= 4 * MIB  # Which `cuda_async` lacks.


@isolated(**SIMULATED)
def test_install_raises_if_the_user_has_chosen_or_jax_is_not_as_expected():
    jax = stubbed_jax()
    original = sys.modules["jaxlib.xla_client"].make_c_api_client
    for cause, change in {
        "cuda_async": lambda patch: patch.setenv("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async"),
        "unified memory": lambda patch: patch.setenv("TF_FORCE_UNIFIED_MEMORY", "1"),
        "too old": lambda patch: patch.setattr(jax, "__version__", "0.7.2"),
        "no jax._src.xla_bridge": lambda patch: patch.delattr("jax._src.xla_bridge._backends"),
        "not use": lambda patch: patch.setattr("blockyard.jax._checks._NAMES", ["cuNoSuchCall"]),
    }.items():
        with pytest.MonkeyPatch.context() as patch:
            change(patch)
            assert "will keep its own allocator" in blockyard.jax.describe()
            with pytest.raises(blockyard.Error, match=cause):
                blockyard.jax.install()
    assert sys.modules["jaxlib.xla_client"].make_c_api_client is original
    assert blockyard.jax.describe() == f"{jax.__version__} will use blockyard"


@pytest.mark.parametrize(("allocator", "mib"), [("default", 4), ("cuda_async", 0)])
def test_blockyard_run_serves_jax_unless_the_user_has_chosen(allocator, mib):
    code = "import plug_in_cases as t; a = t.put(t.stubbed_jax(), 4); print(t.allocated())"
    result = python(
        *("-m", "blockyard", "run", "-c", code),
        cwd=os.path.dirname(__file__),
        XLA_PYTHON_CLIENT_ALLOCATOR=allocator,
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
        **SIMULATED,
    )
    assert output_of(result) == str(mib * MIB)
    assert result.stderr.count("UserWarning: blockyard is off for JAX") == (mib == 0)


def test_a_recording_has_jaxs_arrays(tmp_path):
    code = "import plug_in_cases as t; t.put(t.served_jax(), 5)"
    options = f"driver:simulated,record:{tmp_path}/trace.csv"
    output_of(python("-c", code, cwd=os.path.dirname(__file__), BLOCKYARD_CONF=options))
    assert f",{5 * MIB}," in (tmp_path / "trace.csv").read_text()
