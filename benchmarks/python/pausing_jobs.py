"""The measurements of pausing.py. Each runs in a process of its own, under one tool."""

import contextlib
import hashlib
import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

Json = dict[str, Any]

MIB, GIB = 2**20, 2**30
# The weights of one layer of an 8B Llama, in MiB.
_LAYER = (32, 8, 8, 32, 112, 112, 112)
_LAYERS = 40
_REPEATS = 5


class NoPausing:
    """PyTorch alone, which gives the reference."""

    def region(self, tag: str, keep: bool) -> Any:
        return contextlib.nullcontext()

    def capture(self, graph: Any, stream: Any, tag: str) -> Any:
        return torch.cuda.graph(graph, stream=stream)

    def pause(self, tag: str) -> None:
        pass

    def resume(self, tag: str) -> None:
        pass

    def retain_backups(self) -> None:
        pass


class Blockyard(NoPausing):
    def __init__(self) -> None:
        importlib.import_module("blockyard.torch").install(strict=True)
        self._package = importlib.import_module("blockyard")
        self._keeps: dict[str, bool] = {}

    def region(self, tag: str, keep: bool) -> Any:
        self._keeps[tag] = keep
        return self._package.torch.region(tag)

    @contextlib.contextmanager
    def capture(self, graph: Any, stream: Any, tag: str) -> Any:
        with self.region(tag, keep=False), torch.cuda.graph(graph, stream=stream):
            yield

    def pause(self, tag: str) -> None:
        self._package.pause(tag, discard=not self._keeps[tag])

    def resume(self, tag: str) -> None:
        self._package.resume(tag)


class MemorySaver(NoPausing):
    def __init__(self) -> None:
        self._saver = importlib.import_module("torch_memory_saver").torch_memory_saver

    def region(self, tag: str, keep: bool) -> Any:
        return self._saver.region(tag, enable_cpu_backup=keep)

    def capture(self, graph: Any, stream: Any, tag: str) -> Any:
        return self._saver.cuda_graph(graph, stream=stream, tag=tag)

    def pause(self, tag: str) -> None:
        torch.cuda.synchronize()  # It does not wait for queued work itself.
        self._saver.pause(tag)

    def resume(self, tag: str) -> None:
        self._saver.resume(tag)

    def retain_backups(self) -> None:
        self._saver.retain_cpu_backup = True


TOOLS = {"pytorch": NoPausing, "blockyard": Blockyard, "torch_memory_saver": MemorySaver}


def _seconds(action: Callable[..., object], *arguments: object) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    action(*arguments)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _used_bytes() -> int:
    """By the driver's figure, which is for the whole device."""
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return int(total - free)


def _random_tensors(sizes: tuple[int, ...]) -> list[Any]:
    return [torch.empty(n * MIB // 8, dtype=torch.int64, device="cuda").random_() for n in sizes]


def _sums(tensors: list[Any]) -> list[int]:
    sums = [int(tensor.sum()) for tensor in tensors]
    torch.cuda.empty_cache()
    return sums


def copy(tool: NoPausing) -> Json:
    """Plain copies of 2 GiB between the device and pinned memory."""
    device = torch.zeros(2 * GIB, dtype=torch.uint8, device="cuda")
    host = torch.zeros(2 * GIB, dtype=torch.uint8, pin_memory=True)
    return {
        "bytes": device.nbytes,
        "out": [_seconds(host.copy_, device) for _ in range(_REPEATS)],
        "in": [_seconds(device.copy_, host) for _ in range(_REPEATS)],
    }


def _cycles(tool: NoPausing, keep: bool, retain_from: int) -> Json:
    _sums(_random_tensors(_LAYER))  # Loading the kernels takes device memory.
    torch.cuda.empty_cache()
    before = _used_bytes()
    with tool.region("data", keep):
        tensors = _random_tensors(_LAYER * _LAYERS)
    expected = _sums(tensors)
    found: Json = {"bytes": sum(t.nbytes for t in tensors), "pause": [], "resume": [], "held": []}
    for cycle in range(1 + _REPEATS + retain_from):
        found["pause"].append(_seconds(tool.pause, "data"))
        found["held"].append(_used_bytes() - before)
        if cycle == retain_from:
            tool.retain_backups()
        found["resume"].append(_seconds(tool.resume, "data"))
    if keep and _sums(tensors) != expected:
        raise RuntimeError("the contents have changed")
    return found


def keep(tool: NoPausing) -> Json:
    """torch_memory_saver starts in its default mode, and retains backups from its second resume."""
    return _cycles(tool, keep=True, retain_from=int(isinstance(tool, MemorySaver)))


def discard(tool: NoPausing) -> Json:
    return _cycles(tool, keep=False, retain_from=0)


_WIDTH, _DEPTH, _BATCH, _CACHE_LENGTH, _NEW_STEPS = 2048, 8, 256, 1792, 16
_TOKENS = (30_000, 41_000, 35_000, 39_000)  # Of each round's training step.


def _model(dtype: Any) -> Any:
    nn, options = torch.nn, {"device": "cuda", "dtype": dtype}
    return nn.ModuleList(
        nn.Sequential(
            nn.LayerNorm(_WIDTH, **options),
            nn.Linear(_WIDTH, 4 * _WIDTH, **options),
            nn.GELU(),
            nn.Linear(4 * _WIDTH, _WIDTH, **options),
        )
        for _ in range(_DEPTH)
    )


class _Trainer:
    def __init__(self, tool: NoPausing) -> None:
        self._tool = tool
        with tool.region("trainer", keep=True):
            self.model = _model(torch.float32)
        self._optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, fused=True)

    def step(self, samples: Any, tokens: int) -> float:
        # Only on this thread does torch_memory_saver see the backward pass.
        with (
            self._tool.region("step", keep=False),
            torch.autograd.set_multithreading_enabled(False),
        ):
            x = samples.cuda()[torch.arange(tokens, device="cuda") % len(samples)].float()
            with torch.autocast("cuda", torch.bfloat16):
                for layer in self.model:
                    x = x + layer(x)
            loss = x.square().mean()
            loss.backward()
        with self._tool.region("trainer", keep=True):
            self._optimizer.step()
        self._optimizer.zero_grad()
        return float(loss.detach())


class _Generator:
    """Each step is one launch of a graph, in which every layer extends and reads its cache."""

    def __init__(self, tool: NoPausing, stream: Any) -> None:
        options = {"device": "cuda", "dtype": torch.bfloat16}
        with tool.region("weights", keep=True):
            self.model = _model(torch.bfloat16).requires_grad_(False)
            self._state = torch.randn(_BATCH, _WIDTH, **options)
            self._position = torch.zeros(1, dtype=torch.int64, device="cuda")
        with tool.region("cache", keep=False):
            self._caches = [
                torch.zeros(_CACHE_LENGTH, _BATCH, _WIDTH, **options) for _ in range(_DEPTH)
            ]
        self._graph = torch.cuda.CUDAGraph()
        with tool.capture(self._graph, stream, "graph"):
            x = self._state
            for layer, cache in zip(self.model, self._caches, strict=True):
                cache.index_copy_(0, self._position, x[None])
                x = x + layer(x + cache.mean(0))
            self._state.copy_(x.tanh())
            self._position += 1

    def generate(self) -> Any:
        for tensor in (self._position, *self._caches):
            tensor.zero_()
        states = []
        for _ in range(_NEW_STEPS):
            self._graph.replay()
            states.append(self._state.cpu())
        return torch.cat(states)


def _requested(which: str) -> int:
    return int(torch.cuda.memory_stats()[f"requested_bytes.all.{which}"])


def loop(tool: NoPausing) -> Json:
    """Generation and training by turns. Only the weights are awake together, to be copied."""
    stream = torch.cuda.Stream()
    # torch_memory_saver needs cuBLAS's workspaces to be made outside any region.
    for where in (stream, torch.cuda.current_stream()):
        with torch.cuda.stream(where):
            layer = torch.nn.Linear(64, 64, device="cuda", dtype=torch.bfloat16)
            with torch.autograd.set_multithreading_enabled(False):
                layer(torch.ones_like(layer.weight)).sum().backward()
        torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    shared_bytes = _requested("current")
    before = _used_bytes() - torch.cuda.memory_reserved()

    generator = _Generator(tool, stream)
    generating_bytes = _requested("peak")
    generator_bytes = _requested("current") - shared_bytes
    trainer = None
    digest, used = hashlib.sha256(), []
    for tokens in _TOKENS:
        samples = generator.generate()
        used.append(_used_bytes() - before)
        for tag in ("graph", "cache", "weights"):
            tool.pause(tag)
        if trainer is None:
            tool.retain_backups()
            trainer = _Trainer(tool)
        else:
            tool.resume("trainer")
            tool.resume("step")
        loss = trainer.step(samples, tokens)
        used.append(_used_bytes() - before)
        digest.update(samples.view(torch.uint8).numpy().tobytes() + repr(loss).encode())
        tool.pause("step")
        tool.resume("weights")
        generator.model.load_state_dict(trainer.model.state_dict())
        tool.pause("trainer")
        tool.resume("cache")
        tool.resume("graph")
    return {
        "digest": digest.hexdigest(),
        "last_loss": loss,
        "generating_live_bytes": generating_bytes,
        "training_live_bytes": _requested("peak") - generator_bytes,
        "reserved_bytes": torch.cuda.max_memory_reserved(),
        "used_bytes": max(used),
    }


JOBS = {job.__name__: job for job in (copy, keep, discard, loop)}


def main() -> None:
    """Starts CUDA, and then waits for a line that says that it has the GPU to itself."""
    tool = TOOLS[sys.argv[1]]()
    torch.zeros(1, device="cuda")
    print(json.dumps(torch.cuda.get_device_name()), flush=True)
    if sys.stdin.readline():
        print(json.dumps(JOBS[sys.argv[2]](tool)), flush=True)


if __name__ == "__main__":
    main()
