"""PyTorch's allocator settings."""

import ctypes
import os
import sys
import types
import warnings

import blockyard
import pytest
from gpu import MIB, change_settings, cudart, empty, limit_to, segment_of, start

pytestmark = pytest.mark.gpu


def uses_pages():
    return segment_of(empty(4))["is_expandable"]


@pytest.mark.parametrize("variable", ["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"])
def test_either_variable_is_read_when_cuda_starts(variable):
    torch = start()
    os.environ[variable] = (
        "backend:native, expandable_segments:False, per_process_memory_fraction:0.5,"
        "max_split_size_mb:64"
    )
    assert not uses_pages()
    assert torch.cuda.get_per_process_memory_fraction() == 0.5
    assert torch.cuda.memory_stats()["max_split_size"] == 64 * 2**20
    assert blockyard.get_option("max_split_size")


def test_settings_change_at_run_time_and_an_idle_key_warns_once(capfd):
    start()
    assert uses_pages()
    change_settings("expandable_segments:False")
    assert not uses_pages()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            change_settings("roundup_power2_divisions:[256:1,>:2],expandable_segments:True")
    assert uses_pages()
    said = capfd.readouterr().err + "".join(str(warning.message) for warning in caught)
    assert said.count("roundup_power2_divisions has no effect") == 1


def test_a_program_that_needs_legacy_ipc_gets_segments_and_a_message(capfd):
    start()
    sys.modules["vllm"] = types.ModuleType("vllm")
    tensor = empty(4)
    base = ctypes.c_void_p(segment_of(tensor)["address"])
    assert cudart().cudaIpcGetMemHandle(ctypes.create_string_buffer(64), base) == 0
    assert "using segments, as tensor-parallel vLLM" in capfd.readouterr().err


def test_garbage_is_collected_above_the_threshold_of_a_cap():
    torch = start(PYTORCH_CUDA_ALLOC_CONF="garbage_collection_threshold:0.5")
    limit_to(2000)
    tensors = [empty(100).zero_() for _ in range(16)]
    del tensors
    _next = empty(150)
    assert torch.cuda.memory_reserved() == 150 * MIB


def test_pytorch_keeps_pinned_memory_if_it_is_to_register_it():
    torch = start(PYTORCH_CUDA_ALLOC_CONF="pinned_use_cuda_host_register:True")
    staging = torch.ones(MIB, pin_memory=True)
    assert staging.is_pinned()
    assert staging.cuda(non_blocking=True).sum().item() == MIB
    assert torch.cuda.host_memory_stats()["num_host_alloc"] > 0
    assert blockyard.stat("reserved_bytes.all.peak", blockyard.HOST) == 0


def test_pages_turn_off_nccls_registration_in_graphs():
    start()
    assert uses_pages()
    assert os.environ["NCCL_GRAPH_REGISTER"] == "0"
