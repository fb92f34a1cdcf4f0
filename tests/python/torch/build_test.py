"""Building and caching the shim, with a stand-in for the compiler. It needs no PyTorch."""

import sys
import types
from concurrent.futures import ProcessPoolExecutor

import blockyard
import blockyard.torch
import pytest
from blockyard import _startup
from blockyard.torch import _build, _shim

COMPILER = """#!/bin/sh
echo run >> "$0.log"
while [ "$1" != -o ]; do shift; done
echo half > "$2"
sleep 0.2
[ -z "$FAIL" ] || { echo "shim.cc:1: error: $FAIL" >&2; exit 1; }
echo whole > "$2"
"""


@pytest.fixture(autouse=True)
def torch(tmp_path, monkeypatch):
    """A stand-in for PyTorch, with CUDA's headers where its wheels put them."""
    for header in (
        "nvidia/cu13/include/cuda_runtime.h",
        "triton/backends/nvidia/include/crt/host_config.h",
    ):
        (tmp_path / header).parent.mkdir(parents=True)
        (tmp_path / header).touch()
    (tmp_path / "cxx").write_text(COMPILER)
    (tmp_path / "cxx").chmod(0o755)
    module = types.SimpleNamespace(
        __file__=str(tmp_path / "torch/__init__.py"),
        __version__="2.11.0+cu130",
        version=types.SimpleNamespace(cuda="13.0", hip=None, git_version="abc"),
        cuda=types.SimpleNamespace(is_initialized=lambda: False),
    )
    monkeypatch.setitem(sys.modules, "torch", module)
    monkeypatch.setenv("CXX", str(tmp_path / "cxx"))
    monkeypatch.setenv("BLOCKYARD_TORCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(_shim, "PREBUILT", tmp_path / "prebuilt")
    return module


def build_and_read(target, folder):
    return _shim.build_once(target, folder).read_text()


def test_eight_ranks_build_once_and_none_sees_half_a_file(torch, tmp_path):
    with ProcessPoolExecutor(8) as ranks:
        seen = ranks.map(build_and_read, [_build.Target.of(torch)] * 8, [tmp_path / "cache"] * 8)
        assert list(seen) == ["whole\n"] * 8
    assert (tmp_path / "cxx.log").read_text() == "run\n"


def test_a_failed_build_names_the_error_and_is_not_cached(torch, monkeypatch):
    monkeypatch.setenv("FAIL", "no such member")
    with pytest.raises(blockyard.Error, match="error: no such member"):
        blockyard.torch.install(strict=True)
    assert _shim.find(_build.Target.of(torch)) is None


def test_a_prebuilt_shim_needs_no_compiler_and_serves_only_its_own_pytorch(torch, monkeypatch):
    path = blockyard.torch.prebuild()
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert blockyard.torch.describe() == f"2.11.0+cu130 will use the full back end\n{path}"
    torch.__version__ = "2.12.0+cu130"
    assert "pluggable hook: there is no no-such-compiler" in blockyard.torch.describe()


def test_a_shim_can_be_prebuilt_into_the_cache_folder(torch, tmp_path):
    assert blockyard.torch.prebuild(tmp_path / "cache") == _shim.find(_build.Target.of(torch))


def test_describing_builds_nothing(tmp_path):
    assert "on first use" in blockyard.torch.describe()
    assert not (tmp_path / "cxx.log").exists()


def test_the_variable_makes_an_old_pytorch_an_error(torch, monkeypatch):
    torch.__version__ = "2.7.1"
    monkeypatch.setenv("BLOCKYARD_TORCH_STRICT", "1")
    with pytest.raises(blockyard.Error, match=r"2\.7\.1 is older than 2\.8"):
        blockyard.torch.install()


@pytest.mark.parametrize("cause", ["older than", "not a build for CUDA", "no-such-compiler"])
def test_unasked_it_stays_out_with_one_warning_if_there_is_no_back_end(torch, monkeypatch, cause):
    if cause == "older than":
        torch.__version__ = "2.7.1"
    elif cause == "no-such-compiler":
        monkeypatch.setenv("CXX", cause)
    else:
        torch.version.cuda, torch.version.hip = None, "7.0"
    # The stand-in has no hook to install, so an attempt would raise.
    with pytest.warns(UserWarning, match=f"blockyard is off for PyTorch: .*{cause}") as caught:
        _startup._install("torch")
    assert len(caught) == 1


def test_a_build_for_cpus_is_named_as_the_cause(torch):
    torch.version.cuda = None
    with pytest.raises(blockyard.MissingLibraryError, match="a build for CPUs"):
        blockyard.torch.install()


def test_installing_after_cuda_has_started_builds_nothing(torch, tmp_path):
    torch.cuda.is_initialized = lambda: True
    with pytest.raises(blockyard.Error, match="before the first use of CUDA"):
        blockyard.torch.install()
    assert not (tmp_path / "cxx.log").exists()
