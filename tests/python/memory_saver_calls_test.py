"""The real torch_memory_saver from PyPI, over the simulated driver and a stand-in for PyTorch.

torch/memory_saver_test.py has the cases that need tensors or the package's C library.
"""

import contextlib
import importlib
import os
import sys
import threading
import types
from pathlib import Path

import blockyard
import pytest
from blockyard.torch import _memory_saver, _regions
from support import MIB, SIMULATED, isolated, output_of, python
from tagged import Block, reserved, total

OLDEST, NEWEST = "0.0.9.post1", "0.0.10"


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    for release in (OLDEST, NEWEST):
        install = ["-m", "pip", "install", "--no-deps", "--target", folder / release]
        output_of(python(*install, f"torch_memory_saver=={release}"))
    return str(folder)


def serve():
    """Does what blockyard.torch.install() does for this package."""
    torch = sys.modules["torch"] = types.ModuleType("torch")
    torch.Tensor = object
    torch.version = types.SimpleNamespace(hip=None)
    torch.cuda = types.SimpleNamespace(
        CUDAGraph=object, current_device=lambda: 0, graph=lambda *_, **__: contextlib.nullcontext()
    )
    _memory_saver.watch(_regions.Regions(torch, types.SimpleNamespace(use_tags=lambda: None)))


def start(packages, release=NEWEST):
    sys.path.insert(0, str(Path(packages, release)))
    serve()
    return importlib.import_module("torch_memory_saver").torch_memory_saver


@pytest.mark.parametrize("release", [OLDEST, NEWEST])
@pytest.mark.parametrize("mode", ["preload", "torch"])
@isolated(**SIMULATED)
def test_regions_pause_by_tag_and_keep_contents_only_if_asked(packages, release, mode):
    saver = start(packages, release)
    saver.hook_mode = mode
    outside = Block(32 * MIB)
    with saver.region("weights", enable_cpu_backup=True):
        kept = Block(32 * MIB)
        with saver.region("weights"):
            lost = Block(32 * MIB)
        also_kept = Block(32 * MIB)
    with saver.cuda_graph(object(), tag="graph"):
        Block(32 * MIB)
    saver.pause("never used")
    saver.pause("weights")
    assert (reserved(), total("backup_bytes")) == (64 * MIB, 64 * MIB)
    saver.pause()
    assert reserved() == 32 * MIB
    assert outside.is_whole()
    saver.resume()
    assert [block.is_whole() for block in (kept, also_kept, lost)] == [True, True, False]
    assert total("backup_bytes") == 0


@isolated(**SIMULATED)
def test_it_is_served_if_its_import_is_what_brings_pytorch_and_blockyard(packages):
    class ServeOnImport:
        def find_spec(self, name, path, target):
            if name == "numpy" and "torch" not in sys.modules:
                assert "torch_memory_saver.entrypoint" in sys.modules
                serve()

    sys.path.insert(0, str(Path(packages, NEWEST)))
    sys.meta_path.insert(0, ServeOnImport())
    saver = importlib.import_module("torch_memory_saver").torch_memory_saver
    with saver.region():
        Block(MIB)
    saver.pause()
    assert reserved() == 0


@isolated(**SIMULATED)
def test_disable_leaves_the_tag_and_gives_its_temporaries_back(packages):
    saver = start(packages)
    with pytest.raises(blockyard.Error, match="outside any region"), saver.disable():
        pass
    with saver.region():
        Block(32 * MIB)
        saver.pause()
        with saver.disable():
            Block(64 * MIB).free()
        assert reserved() == 0
        with pytest.raises(blockyard.Error, match="paused"):
            Block(1)


@isolated(**SIMULATED)
def test_trainers_may_switch_a_region_off_through_the_c_library(packages):
    saver = start(packages)
    with saver.region():
        library = saver._impl._binary_wrapper.cdll
        assert library.tms_get_interesting_region()
        library.tms_set_interesting_region(False)
        outside = Block(MIB)
        library.tms_set_interesting_region(True)
        inside = Block(MIB)
    saver.pause()
    assert [block.pool.is_paused() for block in (outside, inside)] == [False, True]
    assert not library.tms_get_interesting_region()


@isolated(**SIMULATED, TMS_RETAIN_CPU_BACKUP="1")
def test_backups_are_retained_for_as_long_as_that_is_asked(packages):
    saver = start(packages)
    with saver.region(enable_cpu_backup=True, cpu_backup_backend="mmap"):
        Block(32 * MIB)
    for expected in (32 * MIB, 0):
        saver.pause()
        saver.resume()
        assert total("backup_bytes") == expected
        saver.retain_cpu_backup = False


@isolated(**SIMULATED, TMS_DISK_BACKUP_CHUNK_MB="1")
def test_a_disk_backup_goes_to_the_chosen_folder(packages):
    saver = start(packages)
    folder = str(Path(packages, "backups"))
    saver.set_disk_backup_dir(folder)
    with saver.region(enable_disk_backup=True):
        block = Block(5 * MIB + 3)
    saver.pause()
    assert reserved() == total("backup_bytes") == 0
    assert any(folder in os.path.realpath(file) for file in Path("/proc/self/fd").iterdir())
    saver.resume()
    assert block.is_whole()


@isolated(**SIMULATED)
def test_a_margin_keeps_that_much_of_the_device_free(packages):
    saver = start(packages)
    saver.memory_margin_bytes = blockyard.memory_info(0)[0] - 100 * MIB
    with saver.region():
        Block(64 * MIB)
        with pytest.raises(blockyard.OutOfMemoryError):
            Block(64 * MIB)
        saver.memory_margin_bytes = 0
        Block(64 * MIB)


@isolated(**SIMULATED, TMS_INIT_ENABLE="1", TMS_INIT_ENABLE_CPU_BACKUP="1")
def test_the_variables_tag_every_threads_memory_from_the_start(packages):
    _memory_saver._preloaded_path = lambda: "libm.so.6"  # The real one needs a GPU driver.
    serve()
    blocks = [Block(MIB)]
    thread = threading.Thread(target=lambda: blocks.append(Block(32 * MIB)))
    thread.start()
    thread.join()
    sys.path.insert(0, str(Path(packages, NEWEST)))
    saver = importlib.import_module("torch_memory_saver").torch_memory_saver
    saver.pause("default")
    assert reserved() == 0
    saver.resume()
    assert [block.is_whole() for block in blocks] == [True, True]


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("TMS_INIT_ENABLE", "1", "LD_PRELOAD"),
        ("TMS_RETAIN_CPU_BACKUP", "maybe", "TMS_RETAIN_CPU_BACKUP is 'maybe'"),
        ("TMS_INIT_CPU_BACKUP_BACKEND", "tape", "'tape'"),
        ("TMS_DISK_BACKUP_CHUNK_MB", "0", "TMS_DISK_BACKUP_CHUNK_MB"),
        ("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "1", "tag 'default' .*network card"),
    ],
)
@isolated(**SIMULATED)
def test_what_cannot_be_served_is_an_error(packages, variable, value, words):
    os.environ[variable] = value
    with pytest.raises(blockyard.Error, match=words), start(packages).region():
        pass
