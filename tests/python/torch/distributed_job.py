"""Trains with one rank for each GPU that torchrun gives it, and compares with a plain model."""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard


def train(model):
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    losses = []
    for batch in (8, 64, 16):
        loss = model(torch.randn(batch, 1024, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.empty_cache()
        losses.append(loss.item())
    return losses


def compare(wrap):
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(3))).cuda()
    expected = train(copy.deepcopy(model))
    torch.testing.assert_close(train(wrap(model)), expected, rtol=1e-4, atol=1e-6)


def reduce_in_a_registered_pool(device):
    backend = dist.group.WORLD._get_backend(device)
    # NCCL has an allocator of its own only on devices that can multicast.
    allocator = backend.mem_allocator if backend.supports_tensor_alloc(device) else None
    pool = torch.cuda.MemPool(allocator)
    with torch.cuda.use_mem_pool(pool):
        tensors = [torch.ones(2**22, device=device)]
    assert not any(segment["is_expandable"] for segment in pool.snapshot())
    backend.register_mem_pool(pool)
    with torch.cuda.use_mem_pool(pool):
        tensors.append(torch.ones(2**23, device=device))
    for tensor in tensors:
        dist.all_reduce(tensor)
        assert tensor.eq(dist.get_world_size()).all()
    # This fails for a segment that NCCL has not been told of.
    backend.deregister_mem_pool(pool)


def main():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    if "ddp" in sys.argv:
        compare(torch.nn.parallel.DistributedDataParallel)
    if "fsdp" in sys.argv:
        compare(FullyShardedDataParallel)
        compare(fully_shard)
    if "pool" in sys.argv:
        reduce_in_a_registered_pool(device)
    pages = torch.cuda.memory._snapshot()["allocator_settings"]["expandable_segments"]
    dist.destroy_process_group()
    print("done with", torch.cuda.get_allocator_backend(), "pages" if pages else "segments")


if __name__ == "__main__":
    main()
