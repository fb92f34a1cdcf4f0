"""Builds the wheel from the libraries that Bazel has built, and uses it outside the checkout."""

import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from support import SIMULATED, output_of, python, run

ROOT = Path(__file__).absolute().parents[2]
PIP = ["-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
BUILD = ["--no-build-isolation", "--no-index", "--no-deps"]
OUTSIDE = {"PYTHONPATH": "", "LD_LIBRARY_PATH": "", "cwd": "/", **SIMULATED}
USE = "import blockyard as b; b.Buffer(1000); print(b.stat('requested_bytes.all.peak'))"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in ("api", "python"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so*", "*.pyc"))
    for name in ("LICENSE", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output_of(python(*PIP, "wheel", *BUILD, "-w", folder, source, BLOCKYARD_BUILT=ROOT))
    (built,) = folder.iterdir()
    return built


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a venv")
    output_of(python("-m", "venv", "--without-pip", folder))
    output_of(python(*PIP, "--python", folder / "bin/python", "install", *BUILD, wheel, **OUTSIDE))
    return folder / "bin"


def test_wheel_suits_every_python(wheel):
    assert re.fullmatch(r"blockyard-[\d.]+-py3-none-manylinux\S+\.whl", wheel.name)


def test_wheel_is_typed_and_carries_what_is_compiled_on_first_use(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {"blockyard/py.typed", "blockyard/_bundled/api/blockyard.h"} <= set(names)
    assert any(re.fullmatch(r"blockyard/_bundled/api/torch/\w+\.cc", name) for name in names)


def test_wheel_loads_its_own_abseil_and_one_allocator(venv):
    code = f"{USE}; print(open('/proc/self/maps').read())"
    output = output_of(run(venv / "python", "-c", code, **OUTSIDE))
    assert output.startswith("1000\n")
    loaded = set(re.findall(r" (/.*/lib(?:absl|blockyard).*)", output))
    assert all(path.startswith(str(venv.parent.resolve())) for path in loaded)
    abseil = [path for path in loaded if "libabsl" in path]
    assert abseil
    assert all(re.search(r"-[0-9a-f]{8}\.so", path) for path in abseil)
    assert len(loaded) - len(abseil) == 2


def test_command_is_installed(venv):
    report = output_of(run(venv / "blockyard", "doctor", **OUTSIDE))
    assert "off until `blockyard run`" in report


@pytest.mark.parametrize("variables", [{}, {"BLOCKYARD_ENABLE": "0"}, {"BLOCKYARD_ENABLE": ""}])
def test_start_up_imports_nothing_when_off(venv, variables):
    code = "import sys; print('blockyard' in sys.modules)"
    assert output_of(run(venv / "python", "-c", code, **OUTSIDE, **variables)) == "False"


def test_variable_alone_applies_a_plug_in(venv):
    (libraries,) = (path for path in sys.path if Path(path, "cupy").is_dir())
    code = f"""
import sys
sys.path.append({libraries!r})
import cupy
print(type(cupy.cuda.get_allocator().__self__).__name__)
"""
    result = run(venv / "python", "-c", code, BLOCKYARD_ENABLE=1, **OUTSIDE)
    assert output_of(result) == "CFunctionAllocator"


def test_bad_variable_is_reported_and_python_still_runs(venv):
    result = run(venv / "python", "-c", "print('ran')", BLOCKYARD_ENABLE="caffe", **OUTSIDE)
    assert output_of(result) == "ran"
    assert result.stderr.count("BLOCKYARD_ENABLE is 'caffe'") == 1


def test_installs_from_a_git_url(source, tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        output_of(run(*git, *step, cwd=source))
    url = f"git+{source.as_uri()}"
    output_of(python(*PIP, "install", *BUILD, "--target", tmp_path, url, BLOCKYARD_BUILT=ROOT))
    assert output_of(python("-c", USE, **OUTSIDE | {"PYTHONPATH": tmp_path})) == "1000"
