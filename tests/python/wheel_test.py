"""Builds the wheel from the libraries that Bazel has built, and uses it outside the checkout."""

import os
import pty
import re
import shutil
import subprocess
import sys
import tarfile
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
    assert re.fullmatch(r"blockyard-[\d.]+-py3-none-linux_\S+\.whl", wheel.name)


def test_wheel_is_typed(wheel):
    assert "blockyard/py.typed" in zipfile.ZipFile(wheel).namelist()


def test_wheel_carries_all_that_the_pytorch_shim_includes(wheel):
    bundled = zipfile.Path(wheel, "blockyard/_bundled/")
    assert (bundled / "api/torch/blockyard_torch.cc").exists()
    for source in (bundled / "api/torch").iterdir():
        if source.name != "support.cc":  # It is in the library.
            for name in re.findall(r'#include "(.*)"', source.read_text()):
                assert (bundled / name).exists(), f"{source.name}: {name}"


def test_wheel_carries_the_licences_of_what_is_compiled_in(wheel):
    text = zipfile.Path(wheel, "blockyard/_bundled/THIRD_PARTY_LICENSES").read_text()
    assert re.search(r"(?s)abseil.*Apache License.*Niels Lohmann.*Mark Adler", text)


def loaded_libraries(venv, code):
    """Runs `code`, and gives its first line and the libraries of ours that it has loaded."""
    code += "\nprint(open('/proc/self/maps').read())"
    first, maps = output_of(run(venv / "python", "-c", code, **OUTSIDE)).split("\n", 1)
    return first, {Path(path) for path in re.findall(r" (/.*/lib(?:absl|blockyard).*)", maps)}


def test_wheel_loads_one_allocator_and_no_abseil(venv):
    peak, loaded = loaded_libraries(venv, USE)
    assert peak == "1000"
    assert sorted(path.name for path in loaded) == ["libblockyard.so.0", "libblockyard_plugins.so"]
    assert all(path.is_relative_to(venv.parent.resolve()) for path in loaded)


@pytest.mark.parametrize("first", ["package", "extension"])
def test_wheel_shares_its_allocator_with_an_extension_on_another_copy(venv, tmp_path, first):
    # As in a prefix, libmem.so finds a copy of the library beside itself.
    for name in ("api/libblockyard.so.0", "api/aresdb/libmem.so.0"):
        shutil.copy(ROOT / name, tmp_path)
    steps = {
        "package": "kept = blockyard.Buffer(1000)",
        "extension": f"ctypes.CDLL('{tmp_path}/libmem.so.0').deviceMalloc"
        "(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(24))",
    }
    code = ["import blockyard, ctypes", steps.pop(first), *steps.values()]
    code += ["print(blockyard.stat('requested_bytes.all.current'))"]
    in_use, loaded = loaded_libraries(venv, "\n".join(code))
    assert in_use == "1024"
    assert len([path for path in loaded if path.name == "libblockyard.so.0"]) == 1


def test_another_release_in_the_process_is_refused_by_name(venv, tmp_path):
    source, old = tmp_path / "old.c", tmp_path / "libblockyard.so.0"
    source.write_text('const char* blockyard_version(void) { return "0.1.0"; }')
    output_of(run("cc", "-shared", "-fPIC", f"-Wl,-soname,{old.name}", source, "-o", old))
    code = f"import ctypes; ctypes.CDLL('{old}'); {USE}"
    errors = run(venv / "python", "-c", code, **OUTSIDE).stderr
    assert f"MissingLibraryError: this process has loaded blockyard 0.1.0 from {old}" in errors


def test_pip_runs_no_package_manager_when_a_tool_is_missing(source, tmp_path):
    checkout = shutil.copytree(source, tmp_path / "checkout")
    (checkout / "tools").mkdir()
    for name in ("bazelw", ".bazelversion", "tools/setup.sh"):
        shutil.copy(ROOT / name, checkout / name)
    tools = tmp_path / "bin"
    tools.mkdir()
    for name in ("bash", "dirname", "env", "readlink", "uname"):
        (tools / name).symlink_to(shutil.which(name))
    for name in ("apt-get", "sudo"):
        (tools / name).write_text(f"#!/bin/sh\n: >'{tmp_path}/changed'\n")
        (tools / name).chmod(0o755)
    # This Python has the back end's requirements, but no `python3` lies beside it.
    code = "import sys; sys.executable = '/nonexistent/python'; import blockyard_backend as b;"
    code += "b.build_wheel('dist')"
    terminal, keyboard = pty.openpty()
    os.write(terminal, b"y\n")
    environment = {"PATH": str(tools), "PYTHONPATH": "python/backend", "HOME": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", code],
        cwd=checkout,
        env=environment,
        stdin=keyboard,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "install the system package python3-pip" in result.stderr
    assert not (tmp_path / "changed").exists()


def test_source_archive_is_whole_in_a_checkout_that_bazel_has_built(source, tmp_path):
    checkout = shutil.copytree(source, tmp_path / "checkout")
    (tmp_path / "execroot").mkdir()
    (tmp_path / "execroot/python").symlink_to(checkout / "python")
    (checkout / "bazel-checkout").symlink_to(tmp_path / "execroot")
    code = "import blockyard_backend as b; print(b.build_sdist('dist'))"
    name = output_of(python("-c", code, cwd=checkout, PYTHONPATH="python/backend"))
    with tarfile.open(checkout / "dist" / name) as archive:
        folders = {Path(member).parts[1] for member in archive.getnames()}
    assert {"api", "python"} <= folders
    assert "bazel-checkout" not in folders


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
import tarfile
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
