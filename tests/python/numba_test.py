"""The real Numba: its memory manager on the simulated device, and all of it on a GPU."""

import re

import blockyard
import blockyard.numba
import numba_suite
import numpy as np
import pytest
from blockyard._quarantine import MOST_BLOCKS, MOST_BYTES
from support import (
    MIB,
    SIMULATED,
    allocated,
    isolated,
    keep_busy,
    needs_gpu,
    output_of,
    python,
)


class Context:
    """As much of Numba's context as a memory manager uses."""

    class device:  # noqa: N801
        id = 1

    def __init__(self):
        from numba.cuda.cudadrv import driver

        blockyard.numba.install()
        self.manager = driver._memory_manager(context=self)
        self.manager.initialize()


@isolated(**SIMULATED)
def test_view_keeps_its_block_alive():
    context = Context()
    whole = context.manager.memalloc(MOST_BYTES)
    view = whole.view(512)
    del whole
    assert allocated(1) == MOST_BYTES
    del view
    assert allocated(1) == 0


@isolated(**SIMULATED)
def test_context_made_by_hand_may_name_a_bare_device():
    from cuda.bindings.driver import CUdevice

    class HandMade(Context):
        device = CUdevice(1)

    context = HandMade()
    _live = context.manager.memalloc(MIB)
    assert allocated(1) == MIB


@isolated(**SIMULATED)
def test_small_frees_are_batched():
    context = Context()
    for _ in range(MOST_BLOCKS - 1):
        context.manager.memalloc(1)
    assert allocated(1) == MOST_BLOCKS - 1
    context.manager.memalloc(1)
    assert allocated(1) == 0


@isolated(**SIMULATED)
def test_defer_cleanup_frees_nothing_until_it_ends():
    context = Context()
    with context.manager.defer_cleanup():
        with context.manager.defer_cleanup():
            context.manager.memalloc(MOST_BYTES)
        assert allocated(1) == MOST_BYTES
    assert allocated(1) == 0


@isolated(BLOCKYARD_CONF="driver:simulated,limit:64MiB")
def test_out_of_memory_is_numbas_error_after_releasing_freed_blocks():
    from numba.cuda.cudadrv.driver import CudaAPIError

    context = Context()
    context.manager.memalloc(40 * MIB)
    _live = context.manager.memalloc(40 * MIB)
    with pytest.raises(CudaAPIError) as raised:
        context.manager.memalloc(40 * MIB)
    assert raised.value.code == 2


@isolated(BLOCKYARD_CONF="driver:simulated,limit:64MiB,spill:128MiB")
def test_array_that_does_not_fit_spills():
    context = Context()
    _live = context.manager.memalloc(100 * MIB)
    assert blockyard.stat("spilled_live_bytes", 1) >= 36 * MIB


@isolated(**SIMULATED)
def test_cached_memory_counts_as_free():
    context = Context()
    before = context.manager.get_memory_info()
    context.manager.memalloc(MOST_BYTES)
    assert context.manager.get_memory_info() == before


@isolated(**SIMULATED)
def test_cached_memory_counts_as_free_beside_paused_memory():
    context = Context()
    _paused = blockyard.Buffer(MOST_BYTES, device=1)
    blockyard.pause(discard=True)
    before = context.manager.get_memory_info()
    context.manager.memalloc(MOST_BYTES)
    assert context.manager.get_memory_info() == before


@isolated(**SIMULATED)
def test_reset_gives_everything_back():
    context = Context()
    _live = context.manager.memalloc(MIB)
    context.manager.reset()
    assert blockyard.stat("reserved_bytes.all.current", 1) == 0


@isolated(**SIMULATED)
def test_installing_too_late_is_an_error():
    from types import SimpleNamespace as Fake

    from numba.cuda.cudadrv.driver import driver

    driver.devices[0] = Fake(id=0, primary_context=Fake(memory_manager=object()))
    with pytest.raises(blockyard.Error, match="already uses device 0"):
        blockyard.numba.install()


@pytest.mark.parametrize(
    ("launcher", "variables"),
    [(["-m", "blockyard", "run"], {}), ([], {"NUMBA_CUDA_MEMORY_MANAGER": "blockyard.numba"})],
)
def test_run_and_numbas_variable_select_the_manager(launcher, variables):
    code = """
from numba.cuda.cudadrv import driver
driver._ensure_memory_manager()
print(driver._memory_manager.__module__)
"""
    assert output_of(python(*launcher, "-c", code, **variables)) == "blockyard._numba_manager"


@isolated(NUMBA_ENABLE_CUDASIM=1)
def test_numbas_simulator_is_left_alone():
    from numba import cuda

    blockyard.numba.install()
    assert cuda.to_device(np.arange(3)).copy_to_host().tolist() == [0, 1, 2]


@needs_gpu
@isolated()
def test_gpu_kernel_runs_on_a_slice_that_outlives_its_array():
    from numba import cuda

    blockyard.numba.install()

    @cuda.jit
    def double(array):
        array[cuda.grid(1)] *= 2

    tail = cuda.to_device(np.arange(16 * MIB))[-1024:]
    globals()["left_at_exit"] = cuda.to_device(np.zeros(16 * MIB, "int64"))
    double[4, 256](tail)
    np.testing.assert_array_equal(tail.copy_to_host(), 2 * np.arange(16 * MIB)[-1024:])
    assert allocated() == 2 * 128 * MIB


@needs_gpu
@isolated()
def test_gpu_block_is_freed_only_after_every_stream():
    import cupy
    from numba import cuda

    blockyard.numba.install()
    array = cuda.device_array(MOST_BYTES, "uint8")
    stream = cupy.cuda.Stream(non_blocking=True)
    keep_busy(stream)
    assert not stream.done
    del array
    assert (stream.done, allocated()) == (True, 0)


NUMBAS_TESTS = {
    "memory": [
        "cudadrv.test_cuda_driver",
        "cudadrv.test_cuda_memory",
        "cudadrv.test_context_stack",
        "cudadrv.test_deallocations",
        "cudadrv.test_emm_plugins",
        "cudadrv.test_host_alloc",
        "cudadrv.test_managed_alloc",
        "cudadrv.test_pinned",
    ],
    "arrays": ["cudadrv.test_cuda_ndarray", "cudapy.test_cuda_array_interface"],
    "ipc": ["cudapy.test_ipc"],
    "reset": ["cudadrv.test_reset_device"],
}


@needs_gpu
@pytest.mark.parametrize("group", NUMBAS_TESTS)
def test_gpu_numbas_own_tests_pass(group):
    pytest.importorskip("cffi")
    pytest.importorskip("filecheck")

    def failures(manager, names):
        result = python(
            numba_suite.__file__, *names, timeout=300, NUMBA_CUDA_MEMORY_MANAGER=manager
        )
        output = result.stderr
        assert re.search(r"^Ran [1-9]", output, re.MULTILINE), output[-3000:]
        assert "_FailedTest" not in output, output[-3000:]
        print(manager, output)
        pattern = r"^(?:FAIL|ERROR): \w+ \(numba\.cuda\.tests\.([\w.]+)\)"
        failed = set(re.findall(pattern, output, re.MULTILINE))
        assert failed or result.returncode == 0, output[-3000:]
        return failed, output[-3000:]

    ours, output = failures("blockyard.numba", NUMBAS_TESTS[group])
    # What also fails with Numba's own manager says nothing about this one.
    only_ours = ours and ours - failures("default", sorted(ours))[0]
    assert not only_ours, f"{output}\n{sorted(only_ours)}"
