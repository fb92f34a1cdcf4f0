"""Builds the shim for the oldest and the newest PyTorch, and runs shim_test.cc on each.

BLOCKYARD_TORCH_RELEASES names other releases to try, such as "2.9.1 2.10.0".
"""

import os
import platform
import re
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from blockyard.torch import _build

HERE = Path(__file__).absolute().parent
RELEASES = {"oldest": "torch=={}.{}.0".format(*_build.OLDEST), "newest": "torch"}
if chosen := os.environ.get("BLOCKYARD_TORCH_RELEASES"):
    RELEASES = {version: f"torch=={version}" for version in chosen.split()}
HEADERS = r"c10/|ATen/core/|torch/headeronly/|torch/csrc/api/include/torch/version\.h"
NEEDED = re.compile(rf"torch/(version\.py|lib/libc10|include/({HEADERS}))")


def run(*command, **variables):
    words = list(map(str, command))
    environment = os.environ | variables
    result = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
    return result.stdout


def fetch(requirement, folder):
    """Lays out a few of the wheel's files, and CUDA's runtime, as site-packages would."""
    pip = [sys.executable, "-m", "pip", "--quiet", "--no-cache-dir"]
    wheel_for = ["--python-version=3.13", f"--platform=manylinux_2_28_{platform.machine()}"]
    run(*pip, "download", "--no-deps", *wheel_for, "--dest", folder, requirement)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder, filter(NEEDED.match, archive.namelist()))
    wheel.unlink()

    facts = (folder / "torch/version.py").read_text()
    version, commit, cuda = (
        re.search(rf"^{name}\b.*'(.*)'", facts, re.MULTILINE)[1]
        for name in ("__version__", "git_version", "cuda")
    )
    parts = ("runtime-cu12", "nvcc-cu12") if cuda.startswith("12.") else ("runtime", "crt")
    runtime = [f"nvidia-cuda-{part}=={cuda}.*" for part in parts]
    run(*pip, "install", "--no-deps", "--target", folder, *runtime)
    return _build.Target(folder / "torch", version, commit, cuda)


@pytest.mark.parametrize("release", RELEASES)
def test_the_shim_builds_and_works(release, tmp_path):
    target = fetch(RELEASES[release], tmp_path)
    compiler, libraries = _build.compile_command(target), target.folder / "lib"
    shim, test = tmp_path / "shim.so", tmp_path / "shim_test"
    run(*compiler, "-shared", HERE / "host_registry.cc", "-o", libraries / "libtorch_cpu.so")
    with ThreadPoolExecutor() as pool:
        built = pool.submit(_build.build, target, shim)
        run(*compiler, "-O0", "-c", HERE / "shim_test.cc", "-o", f"{test}.o")
        built.result()

    # The simulated runtime comes first, so that it overrides the real one.
    link = [HERE / "libsimulated_runtime.so", shim, *libraries.glob("*.so")]
    link += tmp_path.glob("nvidia/*/lib/libcudart.so.*")
    folders = ":".join(str(path.parent) for path in link)
    run(
        *compiler,
        f"{test}.o",
        *link,
        "-rdynamic",
        "-lgtest_main",
        "-lgtest",
        "-o",
        test,
        LD_LIBRARY_PATH=folders,
    )
    output = run(test, BLOCKYARD_CONF="driver:simulated", LD_LIBRARY_PATH=folders)
    assert re.search(r"PASSED +\] [1-9]", output)
