"""Runs plug_in_cases.py on the oldest and the newest JAX, each with its real CUDA plug-in."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from blockyard.jax import _checks

HERE = Path(__file__).absolute().parent
RELEASES = {"oldest": "=={}.{}.0".format(*_checks.OLDEST), "newest": ""}
NEEDED_PYTHON = (3, 12)  # For the newest JAX. With an older one, pip would pick an older JAX.
STUBBED = ("libcuda.so.1", "libcudart.so.13", "libcudnn.so.9", "libnvidia-ml.so.1")


def run(*command, **variables):
    words = list(map(str, command))
    environment = os.environ | variables
    result = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-3000:]
    return result.stdout


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """A Python of its own, in which one release replaces the other."""
    prefix = tmp_path_factory.mktemp("jax") / "python"
    if sys.version_info >= NEEDED_PYTHON:
        run(sys.executable, "-m", "venv", prefix)
    else:
        conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
        if conda is None:
            pytest.skip("needs a newer Python, or a conda to install one")
        channel = "--override-channels", "--channel", "conda-forge"
        packages = "python={}.{}".format(*NEEDED_PYTHON), "pip"
        create = conda, "create", "--yes", "--quiet", "--prefix", prefix
        run(*create, *channel, *packages, CONDA_PKGS_DIRS=str(prefix.parent / "packages"))
    yield prefix / "bin/python"
    shutil.rmtree(prefix.parent)


@pytest.mark.parametrize("release", RELEASES)
def test_the_plug_in_is_as_expected_and_is_served(release, python, tmp_path):
    wheels = [name + RELEASES[release] for name in ("jax", "jaxlib", "jax-cuda13-pjrt")]
    install = "install", "--quiet", "--no-cache-dir", "--no-compile", "--upgrade"
    run(python, "-m", "pip", *install, "pytest", *wheels)
    for name in STUBBED:
        (tmp_path / name).symlink_to(HERE / "libcuda.so.1")
    output = run(
        *(python, "-m", "pytest", "-p", "no:cacheprovider", HERE / "plug_in_cases.py"),
        JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1",
        LD_LIBRARY_PATH=str(tmp_path),
        PYTHONPATH=os.pathsep.join([os.environ.get("PYTHONPATH", ""), str(HERE.parent)]),
    )
    assert re.search(r"= [1-9]\d* passed in", output)
