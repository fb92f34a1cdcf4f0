"""Builds the shim for the oldest and the newest PyTorch, and runs shim_test.cc on each.

BLOCKYARD_TORCH_RELEASES names other releases to try, such as "2.9.1 2.10.0".
BLOCKYARD_WHEEL names a wheel whose prebuilt shims to try.
"""

import os
import re
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from blockyard.torch import _build

from tools.torch_releases import fetch

HERE = Path(__file__).absolute().parent
RELEASES = {"oldest": "torch=={}.{}.0".format(*_build.OLDEST), "newest": "torch"}
if chosen := os.environ.get("BLOCKYARD_TORCH_RELEASES"):
    RELEASES = {version: f"torch=={version}" for version in chosen.split()}


def run(*command, **variables):
    words = list(map(str, command))
    environment = os.environ | variables
    result = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
    return result.stdout


def build_or_unpack(target, shim):
    if wheel := os.environ.get("BLOCKYARD_WHEEL"):
        with zipfile.ZipFile(wheel) as archive:
            shim.write_bytes(archive.read(f"blockyard/torch/prebuilt/{target.file_name()}"))
    else:
        _build.build(target, shim)


@pytest.mark.parametrize("release", RELEASES)
def test_the_shim_builds_and_works(release, tmp_path):
    target = fetch(RELEASES[release], tmp_path)
    compiler, libraries = _build.compile_command(target), target.folder / "lib"
    shim, test = tmp_path / "shim.so", tmp_path / "shim_test"
    with ThreadPoolExecutor() as pool:
        built = pool.submit(build_or_unpack, target, shim)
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
