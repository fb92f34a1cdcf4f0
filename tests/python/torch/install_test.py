"""Ways to install the back end, and what happens when that cannot be done."""

import ctypes
import os
import sys
from pathlib import Path

import blockyard
import blockyard.torch
import pytest
from blockyard import _native
from blockyard.torch import _build, _shim
from gpu import MIB, empty, filled, holds, keep_busy, run, start

pytestmark = pytest.mark.gpu


def test_installing_does_not_start_the_driver_and_may_be_repeated():
    torch = start()
    not_initialized = 3
    count = ctypes.c_int()
    assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(count)) == not_initialized
    assert "full back end" in blockyard.torch.describe()
    empty(1)
    blockyard.torch.install()
    assert torch.cuda.max_memory_allocated() == MIB


def test_installing_too_late_is_an_error_that_changes_nothing():
    import torch

    tensor = filled(1, 1)
    with pytest.raises(blockyard.Error, match="before the first use of CUDA"):
        blockyard.torch.install()
    assert torch.cuda.get_allocator_backend() == "native"
    assert holds(tensor + 1, 2)


def pools_in_use():
    return [pool for pool in blockyard.snapshot()["devices"][0]["pools"] if pool["spans"]]


def test_without_a_compiler_blockyard_run_stays_out(tmp_path):
    code = "import torch; torch.ones(1).cuda(); print(torch.cuda.get_allocator_backend())"
    command = [sys.executable, "-m", "blockyard", "run", "-c", code]
    output = run(*command, CXX="no-such-compiler", BLOCKYARD_TORCH_CACHE=str(tmp_path))
    assert output.count("blockyard is off for PyTorch") == 1
    assert output.split()[-1] == "native"


def test_without_a_compiler_the_hook_serves_unless_strict(tmp_path, monkeypatch):
    import torch

    os.environ.update(CXX="no-such-compiler", BLOCKYARD_TORCH_CACHE=str(tmp_path))
    monkeypatch.setattr(_shim, "PREBUILT", tmp_path)
    with pytest.raises(blockyard.Error, match="no-such-compiler"):
        blockyard.torch.install(strict=True)
    with pytest.warns(UserWarning, match="without torch.cuda's memory stats") as caught:
        blockyard.torch.install()
        blockyard.torch.install()
    assert len(caught) == 1

    source, reader = filled(8, 1), torch.cuda.Stream()
    assert blockyard.stat("allocated_bytes.all.current", 0) == 8 * MIB
    assert {pool["backing"] for pool in pools_in_use()} == {"segments"}
    keep_busy(reader)
    source.record_stream(reader)
    address = source.data_ptr()
    del source
    assert empty(8).data_ptr() != address
    with pytest.raises(RuntimeError, match="CUDA out of memory"):
        empty(2**20)
    torch.cuda.empty_cache()
    assert blockyard.stat("reserved_bytes.all.current", 0) == 0

    source, graph = filled(8, 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = (source + 1) * 2
    other = filled(8, 9)
    graph.replay()
    assert holds(result, 4)
    assert holds(other, 9)


@pytest.mark.slow
def test_a_cpp_program_installs_it_without_python(tmp_path):
    import torch

    target = _build.Target.of(torch)
    library, folder = _native.library_path(), target.folder / "lib"
    sources = [Path(__file__).with_name("libtorch_program.cc"), _native.find(_build.MAIN)]
    cudart = f"libcudart.so.{target.cuda.split('.')[0]}"
    loaded = Path("/proc/self/maps").read_text().split()
    libraries = [library, next(path for path in loaded if cudart in path)]
    libraries += [
        folder / f"lib{name}.so" for name in ("c10", "c10_cuda", "torch_cpu", "torch_cuda")
    ]
    link = ["-Wl,--no-as-needed,--allow-shlib-undefined", *libraries]
    link += [f"-Wl,-rpath,{Path(path).parent}" for path in libraries]
    run(*_build.compile_command(target), "-O0", *sources, *link, "-o", tmp_path / "program")
    assert "4000 bytes, sum 1000" in run(tmp_path / "program")
