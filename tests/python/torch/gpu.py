"""Helpers for the tests that run PyTorch on a GPU."""

import ctypes
import os
import subprocess
import sys
import warnings

import blockyard
import blockyard.torch

MIB = 2**20


def start(**variables):
    """Sets environment variables, installs the full back end, and returns torch."""
    os.environ.update(variables)
    import torch

    blockyard.torch.install(strict=True)
    assert torch.cuda.get_allocator_backend() == "blockyard"
    return torch


def empty(mib):
    import torch

    return torch.empty(int(mib * MIB), dtype=torch.uint8, device="cuda")


def filled(mib, value):
    return empty(mib).fill_(value)


def holds(tensor, value):
    """Whether every element is `value`. It allocates no device memory."""
    return bool((tensor.cpu() == value).all())


def limit_to(mib):
    import torch

    torch.cuda.set_per_process_memory_fraction(mib * MIB / torch.cuda.mem_get_info()[1])


def change_settings(text):
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # Its successor is not in every release.
        torch.cuda.memory._set_allocator_settings(text)


def keep_busy(stream):
    """Queues about a second of work."""
    import torch

    with torch.cuda.stream(stream):
        torch.cuda._sleep(2 * 10**9)


def moved_block(value):
    """A block of 192 MiB made of moved pages, and the blocks that scattered those pages."""
    blocks = [filled(64, 1) for _ in range(8)]
    kept = blocks[::2]
    del blocks
    block = filled(192, value)
    assert blockyard.stat("num_page_moves", 0) > 0
    return block, kept


def segment_of(tensor):
    import torch

    (segment,) = [
        segment
        for segment in torch.cuda.memory_snapshot()
        if 0 <= tensor.data_ptr() - segment["address"] < segment["total_size"]
    ]
    return segment


def cudart():
    import torch

    return ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}")


def run(*command, **variables):
    """Returns all output of a command, which must succeed."""
    result = subprocess.run(
        list(map(str, command)),
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-4000:]
    return result.stdout


def blockyard_run(*arguments, **variables):
    command = [sys.executable, "-m", "blockyard", "run", *arguments]
    return run(*command, BLOCKYARD_TORCH_STRICT="1", **variables)
