"""Times sending CUDA tensors to another process, under blockyard and PyTorch's two allocators.

A round runs from the sender's first pickle to the receiver's word that it has read every tensor
and dropped it. Each allocator has a sender and a receiver of its own, and they take turns.
"""

import argparse
import ctypes
import importlib
import json
import multiprocessing
import os
import statistics
import time
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

from worker import ALLOCATORS, Json

MIB = 2**20
_PR_SET_PTRACER = 0x59616D61

# The sizes of the tensors in MiB, and whether they are in new memory in every round.
CASES = {
    "170 small tensors, new memory": ([3] * 170, True),
    "170 small tensors, sent again": ([3] * 170, False),
    "one large tensor, new memory": ([510], True),
    "one large tensor, sent again": ([510], False),
    "a bucket, refilled and sent again": ([64], False),
}


def _start(allocator: str) -> Any:
    os.environ.pop("PYTORCH_CUDA_ALLOC_CONF", None)
    os.environ.pop("PYTORCH_ALLOC_CONF", None)
    if allocator == "blockyard":
        importlib.import_module("blockyard.torch").install(strict=True)
    if allocator == "expandable":
        os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"
        # Its receiver takes the sender's descriptors as a debugger would.
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_long(-1))
    torch = importlib.import_module("torch")
    torch.zeros(1, device="cuda")
    return torch


def _receive(allocator: str, sender: Connection) -> None:
    torch = _start(allocator)
    while message := sender.recv_bytes():
        tensors = ForkingPickler.loads(message)
        values = torch.cat([tensor[-1:] for tensor in tensors]).tolist()
        del tensors
        sender.send(set(values))


def _send(allocator: str, receiver: Connection, leader: Connection) -> None:
    torch = _start(allocator)
    leader.send(torch.cuda.get_device_name())
    while request := leader.recv():
        (sizes, is_new), rounds = CASES[request[0]], request[1]
        seconds = []
        tensors: list[Any] = []
        for turn in range(rounds + 1):
            if is_new or turn == 0:
                tensors = []
                torch.cuda.ipc_collect()
                torch.cuda.empty_cache()
                tensors = [torch.empty(size * MIB, dtype=torch.uint8, device=0) for size in sizes]
            for index in range(len(tensors)):
                tensors[index].fill_(turn % 256)
            torch.cuda.synchronize()
            start = time.perf_counter()
            receiver.send_bytes(ForkingPickler.dumps(tensors))
            seen = receiver.recv()
            seconds.append(time.perf_counter() - start)
            if seen != {turn % 256}:
                raise RuntimeError(f"{allocator}: the receiver read {seen} in round {turn}")
        del tensors
        leader.send(seconds[1:])
    receiver.send_bytes(b"")


def measure(turns: int, rounds: int) -> Json:
    """The median milliseconds of each case under each allocator."""
    multiprocessing.set_forkserver_preload(["torch"])
    context = multiprocessing.get_context("forkserver")
    senders, processes = {}, []
    for allocator in ALLOCATORS:
        senders[allocator], leader = context.Pipe()
        one, other = context.Pipe()
        for target, ends in (_send, (one, leader)), (_receive, (other,)):
            processes.append(context.Process(target=target, args=(allocator, *ends), daemon=True))
            processes[-1].start()
        for end in leader, one, other:
            end.close()
    (gpu,) = {sender.recv() for sender in senders.values()}

    results = {}
    for case in CASES:
        seconds: dict[str, list[float]] = {allocator: [] for allocator in ALLOCATORS}
        for _ in range(turns):
            for allocator, sender in senders.items():
                sender.send((case, rounds))
                seconds[allocator] += sender.recv()
        results[case] = {name: 1000 * statistics.median(each) for name, each in seconds.items()}
    for sender in senders.values():
        sender.send(None)
    for process in processes:
        process.join()
    return {"gpu": gpu, "milliseconds": results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3, help="that each allocator has at a case")
    parser.add_argument("--rounds", type=int, default=3, help="timed in a turn, after one untimed")
    parser.add_argument("--json", type=Path, help="a file for the results")
    options = parser.parse_args()
    results = measure(options.turns, options.rounds)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    print(f"| Milliseconds on {results['gpu']} | {' | '.join(ALLOCATORS)} | vs expandable |")
    print("| --- " * (len(ALLOCATORS) + 2) + "|")
    for case, times in results["milliseconds"].items():
        cells = [f"{times[name]:.2f}" for name in ALLOCATORS]
        ratio = times["blockyard"] / times["expandable"]
        print(f"| {case} | {' | '.join(cells)} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
