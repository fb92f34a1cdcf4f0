"""Lists PyPI's releases of PyTorch that have a shim, and builds shims for them."""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from blockyard.torch import _build, _shim

HOST_REGISTRY = Path(__file__).absolute().parents[1] / "tests/api/torch/host_registry.cc"

_HEADERS = r"c10/|ATen/core/|torch/headeronly/|torch/csrc/api/include/torch/version\.h"
_NEEDED = re.compile(rf"torch/(version\.py|lib/libc10|include/({_HEADERS}))")
_WHEEL_FOR = ["--python-version=3.13", f"--platform=manylinux_2_28_{platform.machine()}"]


def _pip(*arguments: str | Path) -> str:
    command = [sys.executable, "-m", "pip", "--no-cache-dir", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise _build.BuildError(f"`{' '.join(command)}` failed: {result.stderr}")
    return result.stdout


def releases() -> list[str]:
    """From the oldest that blockyard supports to the newest."""
    listing = _pip("index", "versions", *_WHEEL_FOR, "torch")
    names = re.findall(r"Available versions: (.*)", listing)[0].split(", ")
    numbers = {name: tuple(map(int, re.findall(r"\d+", name))) for name in names}
    return sorted(
        (name for name in names if numbers[name] >= _build.OLDEST), key=numbers.__getitem__
    )


def fetch(requirement: str, folder: Path) -> _build.Target:
    """Lays out a few of the wheel's files, and CUDA's runtime, as site-packages would."""
    _pip("download", "--no-deps", *_WHEEL_FOR, "--dest", folder, requirement)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if _NEEDED.match(name)])
    wheel.unlink()

    target = _target_in(folder)
    parts = ("runtime-cu12", "nvcc-cu12") if target.cuda.startswith("12.") else ("runtime", "crt")
    runtime = [f"nvidia-cuda-{part}=={target.cuda}.*" for part in parts]
    _pip("install", "--no-deps", "--target", folder, *runtime)

    # The real one is most of the wheel, and the shim needs only its name and two functions.
    stand_in = ["-shared", str(HOST_REGISTRY), "-o", str(target.folder / "lib/libtorch_cpu.so")]
    subprocess.run([*_build.compile_command(target), *stand_in], check=True)
    return target


def _target_in(folder: Path) -> _build.Target:
    facts = (folder / "torch/version.py").read_text()
    version, commit, cuda = (
        re.findall(rf"^{name}\b.*'(.*)'", facts, re.MULTILINE)[0]
        for name in ("__version__", "git_version", "cuda")
    )
    return _build.Target(folder / "torch", version, commit, cuda)


def prebuild(release: str, cache: Path) -> Path:
    """Gives the release's shim. `cache` keeps it, and the files that it was built against."""
    folder = cache / release
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            partial = Path(scratch, release)
            fetch(f"torch=={release}", partial)
            partial.rename(folder)
    return _shim.build_once(_target_in(folder), folder / "shims")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list")
    building = commands.add_parser("build")
    building.add_argument("cache", type=Path)
    building.add_argument("output", type=Path)
    building.add_argument("releases", nargs="*", help="such as 2.9.1; by default, all")
    options = parser.parse_args()
    if options.command == "list":
        print(*releases())
        return
    with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as pool:
        chosen = set(options.releases) or releases()
        for shim in pool.map(lambda release: prebuild(release, options.cache), chosen):
            shutil.copy(shim, options.output)


if __name__ == "__main__":
    try:
        main()
    except _build.BuildError as error:
        sys.exit(f"torch_releases: {error}")
