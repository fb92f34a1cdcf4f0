"""A program for torch_memory_saver that knows nothing of blockyard, and also passes without it.

Usage: memory_saver_job.py HOOK_MODE CASE
"""

import ctypes
import os
import subprocess
import sys
import tempfile

from torch_memory_saver import configure_subprocess
from torch_memory_saver import torch_memory_saver as saver

# isort: split
import torch

MIB = 2**20


def is_mapped(pointer):
    """Asks the driver, as free memory also depends on other processes."""
    handle = ctypes.c_uint64()
    driver = ctypes.CDLL("libcuda.so.1")
    if driver.cuMemRetainAllocationHandle(ctypes.byref(handle), ctypes.c_void_p(pointer)) != 0:
        return False
    assert driver.cuMemRelease(handle) == 0
    return True


def noise(mib):
    tensor = torch.randint(256, (int(mib * MIB),), dtype=torch.uint8, device="cuda")
    return tensor, tensor.cpu()


def backups():
    outside, outside_copy = noise(30)
    with saver.region("kept", enable_cpu_backup=True):
        pinned, pinned_copy = noise(30)
    with saver.region("kept", enable_cpu_backup=True, cpu_backup_backend="mmap"):
        mapped, mapped_copy = noise(0.01)
    with saver.region("filed", enable_disk_backup=True):
        filed, filed_copy = noise(70)
    with saver.region():
        lost, _ = noise(30)
    pointers = [tensor.data_ptr() for tensor in (pinned, mapped, filed, lost)]
    with tempfile.TemporaryDirectory(dir=".") as folder:
        saver.set_disk_backup_dir(folder)
        saver.pause("kept")
        assert list(map(is_mapped, pointers)) == [False, False, True, True]
        assert torch.equal(saver.get_cpu_backup(pinned[5:]), pinned_copy[5:])
        assert torch.equal(saver.get_cpu_backup(mapped, zero_copy=True), mapped_copy)
        saver.resume("kept")
        assert saver.get_cpu_backup(pinned) is None
        saver.retain_cpu_backup = True
        saver.pause()
        assert not any(map(is_mapped, pointers))
        assert torch.equal(outside.cpu(), outside_copy)
        saver.resume()
    assert torch.equal(saver.get_cpu_backup(pinned), pinned_copy)
    for tensor, copy in ((pinned, pinned_copy), (mapped, mapped_copy), (filed, filed_copy)):
        assert torch.equal(tensor.cpu(), copy)
    assert lost.fill_(3).min() == 3


def graph():
    x, captured = torch.ones(8 * MIB, device="cuda"), torch.cuda.CUDAGraph()
    with saver.cuda_graph(captured, tag="graph"):
        y = (x + 1) * 2
    saver.pause("graph")
    assert not is_mapped(y.data_ptr())
    saver.resume("graph")
    captured.replay()
    assert y.min() == y.max() == 4


def variables():
    """Needs TMS_INIT_ENABLE and TMS_INIT_ENABLE_CPU_BACKUP."""
    weight = torch.ones(8 * MIB, device="cuda", requires_grad=True)
    (weight * 3).sum().backward()
    raw = ctypes.c_void_p()
    assert ctypes.CDLL(None).cudaMalloc(ctypes.byref(raw), ctypes.c_size_t(4 * MIB)) == 0
    torch.cuda.synchronize()
    saver.pause()
    assert not any(map(is_mapped, (weight.data_ptr(), weight.grad.data_ptr(), raw.value)))
    with saver.disable():
        assert torch.ones(MIB, device="cuda").sum() == MIB
    saver.resume()
    assert is_mapped(raw.value)
    assert weight.grad.min() == weight.grad.max() == 3


if __name__ == "__main__":
    mode, case = sys.argv[1:]
    if mode == "preload" and "torch_memory_saver" not in os.environ.get("LD_PRELOAD", ""):
        with configure_subprocess():
            sys.exit(subprocess.call([sys.executable, *sys.argv]))
    saver.hook_mode = mode
    globals()[case]()
    print(torch.cuda.get_allocator_backend(), flush=True)
    os._exit(0)  # In its torch mode, the package aborts if memory is freed outside a region.
