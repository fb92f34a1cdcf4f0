"""What the back end does for the libraries that a program imports. It needs no PyTorch."""

import importlib
import importlib.util
import os
import sys
import types

import pytest
from blockyard.torch import _programs

PACKAGES = ("vllm", "sglang", "comfy_aimdo")


class Shim:
    """Stands in for the compiled one."""

    def __init__(self):
        self.pages, self.user_has_chosen = True, False

    def prefer_segments(self):
        self.pages = self.pages and self.user_has_chosen
        return not self.user_has_chosen

    def uses_pages(self):
        return self.pages


@pytest.fixture
def program(tmp_path, monkeypatch):
    for package in PACKAGES:
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("from .part import ask")
        (tmp_path / package / "part.py").write_text("def ask(name): return name()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(os, "environ", {})
    at_start = []
    torch = types.SimpleNamespace(
        _C=types.SimpleNamespace(_cuda_getAllocatorBackend=lambda: "blockyard"),
        cuda=types.SimpleNamespace(_lazy_call=at_start.append),
    )
    shim = Shim()
    _programs.watch(torch, shim)
    yield types.SimpleNamespace(torch=torch, shim=shim, start_cuda=at_start[0])
    for name in [name for name in sys.modules if name.partition(".")[0] in PACKAGES]:
        del sys.modules[name]


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("is_late", [False, True])
def test_a_package_that_needs_segments_gets_them_and_one_message(program, capsys, package, is_late):
    if is_late:
        program.start_cuda()
    importlib.import_module(package)
    assert not program.shim.pages
    if not is_late:
        program.start_cuda()
    assert capsys.readouterr().err.count("blockyard: using segments, as ") == 1
    assert os.environ.get("NCCL_GRAPH_REGISTER") == ("0" if is_late else None)


def test_asking_whether_a_package_is_installed_changes_nothing(program):
    assert importlib.util.find_spec("vllm")
    program.start_cuda()
    assert program.shim.pages


def test_nothing_is_said_to_a_user_who_has_chosen_a_backing(program, capsys):
    program.shim.user_has_chosen = True
    importlib.import_module("vllm")
    program.start_cuda()
    assert capsys.readouterr().err == ""


def test_only_the_engines_take_it_for_the_native_allocator(program):
    packages = [importlib.import_module(package) for package in PACKAGES]
    name = program.torch._C._cuda_getAllocatorBackend
    assert [package.ask(name) for package in packages] == ["native", "native", "blockyard"]
    assert name() == "blockyard"
