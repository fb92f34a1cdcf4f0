"""Tensors sent between processes, DataLoader workers and pinned memory."""

import os
import signal
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler

import blockyard
import pytest
from gpu import MIB, empty, filled, holds, keep_busy, moved_block, start

pytestmark = pytest.mark.gpu


def receive(first, inbox, outbox):
    """Runs in a child that has not called install()."""
    import torch

    tensors = [first, *inbox.get(timeout=60)]
    report = [int(tensor.max()) if tensor.min() == tensor.max() else None for tensor in tensors]
    for tensor in tensors:
        tensor.add_(10)
    torch.cuda.synchronize()
    del tensor, tensors
    outbox.put((torch.cuda.get_allocator_backend(), report))


@pytest.mark.slow
@pytest.mark.parametrize("pages", [True, False])
def test_a_child_reads_and_writes_the_tensors_that_it_is_sent(pages):
    torch = start(PYTORCH_ALLOC_CONF=f"expandable_segments:{pages}")
    large, _kept = moved_block(2) if pages else (filled(192, 2), None)
    tensors = [filled(0.001, 1), large, filled(0.001, 3), filled(3, 4)[1000:]]
    context = torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.Queue(), context.Queue()
    child = context.Process(target=receive, args=(tensors[0], inbox, outbox))
    child.start()
    inbox.put([*tensors[1:], filled(40, 5)])
    child.join(60)
    assert child.exitcode == 0
    assert outbox.get(timeout=5) == ("blockyard", [1, 2, 3, 4, 5])
    assert all(holds(tensor, 11 + index) for index, tensor in enumerate(tensors))

    before = torch.cuda.memory_allocated()
    del tensors, large
    torch.cuda.ipc_collect()
    assert torch.cuda.memory_allocated() <= before - 195 * MIB


def echo(sender):
    """Answers each tensor with its last element, once it has dropped the tensor."""
    while (tensor := sender.recv()) is not None:
        value = int(tensor[-1])
        del tensor
        sender.send(value)


def start_child(torch, target):
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=target, args=(theirs,))
    child.start()
    theirs.close()
    return child, ours


@pytest.mark.slow
@pytest.mark.parametrize("pages", [True, False])
def test_a_tensor_that_both_sides_have_dropped_is_reused_before_the_cache_grows(pages):
    torch = start(PYTORCH_ALLOC_CONF=f"expandable_segments:{pages}")
    child, receiver = start_child(torch, echo)
    for value in range(3):
        # The sender drops it first, so PyTorch keeps it until it is asked.
        receiver.send_bytes(ForkingPickler.dumps(filled(512, value)))
        assert receiver.recv() == value
    assert torch.cuda.max_memory_reserved() < 600 * MIB
    receiver.send(None)
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.slow
def test_a_receiver_sees_new_pages_after_a_release_and_its_death_stops_nothing():
    torch = start()
    child, receiver = start_child(torch, echo)
    for value in range(6):
        receiver.send(filled(100, value))
        assert receiver.recv() == value
        torch.cuda.ipc_collect()
        if value % 2 == 0:
            torch.cuda.empty_cache()
            assert torch.cuda.memory_reserved() == 0
    child.kill()
    child.join()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def send_twice_and_die(receiver):
    tensor = filled(100, 7)
    receiver.send(tensor)
    receiver.send_bytes(ForkingPickler.dumps(filled(100, 8)))
    receiver.recv()
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.slow
def test_a_killed_sender_leaves_open_tensors_readable_and_the_rest_an_error():
    torch = start()
    child, sender = start_child(torch, send_twice_and_die)
    opened, unopened = sender.recv(), sender.recv_bytes()
    assert holds(opened, 7)
    sender.send("die")
    child.join()
    assert holds(opened, 7)
    # PyTorch opens the sender's event first, which may fail before blockyard is asked.
    with pytest.raises(RuntimeError):
        ForkingPickler.loads(unopened)


@pytest.mark.slow
@pytest.mark.parametrize("pages", [True, False])
def test_a_receiver_without_blockyard_reads_segments_and_is_told_the_remedy_for_pages(pages):
    start(PYTORCH_ALLOC_CONF=f"expandable_segments:{pages}")
    tensor = filled(3, 5)
    code = "import pickle, sys; print(int(pickle.load(sys.stdin.buffer)[-1]))"
    message = bytes(ForkingPickler.dumps(tensor))
    result = subprocess.run(
        [sys.executable, "-c", code], input=message, capture_output=True, check=False
    )
    if pages:
        assert b"start the receiver with `blockyard run`" in result.stderr
    else:
        assert result.stdout.strip() == b"5", result.stderr


class Numbers:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        import torch

        return torch.full((50_000,), index)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers_feed_pinned_batches(method):
    torch = start()
    total = torch.zeros(50_000, dtype=torch.int64, device="cuda")
    loader = torch.utils.data.DataLoader(
        Numbers(), batch_size=3, num_workers=2, pin_memory=True, multiprocessing_context=method
    )
    for batch in loader:
        assert batch.is_pinned()
        total += batch.cuda(non_blocking=True).sum(0)
    assert holds(total, sum(range(12)))
    assert blockyard.stat("allocation.all.allocated", blockyard.HOST) >= 4


def test_a_forked_child_can_drop_the_tensors_that_it_inherits():
    torch = start()
    tensors = [filled(4, 1), torch.ones(MIB, pin_memory=True)]
    child = torch.multiprocessing.get_context("fork").Process(target=tensors.clear)
    child.start()
    child.join(20)
    assert child.exitcode == 0
    assert all(holds(tensor, 1) for tensor in tensors)


def test_pinned_memory_is_not_rounded_to_a_power_of_two():
    torch = start()
    torch.cuda.init()
    pinned = torch.empty(130 * MIB, dtype=torch.uint8, pin_memory=True)
    assert pinned.is_pinned()
    assert 130 * MIB <= torch.cuda.host_memory_stats()["allocated_bytes.current"] < 140 * MIB


def test_pinned_memory_is_reused_only_after_its_copy():
    torch = start()
    result = empty(4)
    staging = torch.ones(5 * MIB, dtype=torch.uint8, pin_memory=True)
    address = staging.data_ptr()
    keep_busy(torch.cuda.current_stream())
    result.copy_(staging[MIB:], non_blocking=True)
    del staging
    assert torch.zeros(5 * MIB, dtype=torch.uint8, pin_memory=True).data_ptr() != address
    assert holds(result, 1)
