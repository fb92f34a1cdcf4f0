"""Compiles the shim, whose source is in api/torch, against one build of PyTorch."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from blockyard import _native
from blockyard._errors import Error

OLDEST = (2, 8)

MAIN = "api/torch/blockyard_torch.cc"
_FLAGS = ("-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden")
_TIMEOUT_SECONDS = 600


class BuildError(Error):
    """The shim cannot be built or loaded."""


class Target(NamedTuple):
    """A build of PyTorch."""

    folder: Path  # Of the package, with include/ and lib/.
    version: str
    commit: str
    cuda: str

    @classmethod
    def of(cls, torch: Any) -> "Target":
        version = str(torch.__version__)
        if not torch.version.cuda:
            raise BuildError(f"PyTorch {version} is not a build for CUDA")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
            raise BuildError(f"PyTorch {version} is older than {OLDEST[0]}.{OLDEST[1]}")
        folder = Path(torch.__file__).parent
        return cls(folder, version, torch.version.git_version, torch.version.cuda)

    def file_name(self) -> str:
        """Differs whenever the compiled shim would have to."""
        facts = [self.version, self.commit, self.cuda, platform.machine(), *_FLAGS]
        digest = hashlib.sha256(repr(facts).encode())
        for path in _sources():
            digest.update(path.read_bytes())
        return f"shim-{self.version}-{digest.hexdigest()[:16]}.so"


def compile_command(target: Target) -> list[str]:
    """The compiler and the flags for any file that includes the shim's headers."""
    command = [*_compiler(), *_FLAGS, f"-I{_root()}"]
    for folder in [target.folder / "include", *_cuda_headers(target)]:
        command += ["-isystem", str(folder)]
    return command


def build(target: Target, output: Path) -> None:
    # The symbols of libblockyard.so and the CUDA runtime are found in the loaded libraries.
    command = [*compile_command(target), "-shared", "-s", str(_root() / MAIN), "-o", str(output)]
    command += [f"-L{target.folder / 'lib'}", "-lc10", "-lc10_cuda", "-ltorch_cpu"]
    try:
        result = subprocess.run(
            command, capture_output=True, errors="replace", timeout=_TIMEOUT_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"cannot run {command[0]}: {error}") from error
    if result.returncode != 0:
        lines = result.stderr.splitlines()
        shown = [line for line in lines if "error" in line][:5] or lines[-5:]
        raise BuildError("\n".join([f"this command failed: {shlex.join(command)}", *shown]))


def _root() -> Path:
    return _native.find(MAIN).parents[2]


def _sources() -> list[Path]:
    """The main file, and all of blockyard's that it includes."""
    root = _root()
    names = [MAIN]
    for name in names:
        text = (root / name).read_text(encoding="utf-8")
        names += [new for new in re.findall(r'#include "(.*)"', text) if new not in names]
    return [root / name for name in names]


def _compiler() -> list[str]:
    words = shlex.split(os.environ.get("CXX", "")) or ["g++"]
    if shutil.which(words[0]) is None:
        raise BuildError(f"there is no {words[0]}; install g++ 11 or later, or set CXX")
    return words


def _cuda_headers(target: Target) -> list[Path]:
    """Folders that together hold cuda_runtime.h and all that it includes."""
    packages = target.folder.parent
    major = target.cuda.split(".")[0]
    nvcc = shutil.which("nvcc")
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    toolkits += [str(Path(nvcc).resolve().parents[1]) if nvcc else None, "/usr/local/cuda"]
    # NVIDIA's runtime wheel lacks crt/, but Triton's, which comes with PyTorch, has it.
    roots = [packages / f"nvidia/cu{major}", packages / "nvidia/cuda_runtime"]
    roots += [Path(toolkit) for toolkit in toolkits if toolkit]
    roots += [packages / "nvidia/cuda_nvcc", packages / "triton/backends/nvidia"]

    folders = []
    for header in ("cuda_runtime.h", "crt/host_config.h"):
        found = [root / "include" for root in roots if (root / "include" / header).is_file()]
        if not found:
            raise BuildError(f"cannot find CUDA's {header}; set CUDA_HOME to a CUDA Toolkit")
        folders.append(found[0])
    return list(dict.fromkeys(folders))
