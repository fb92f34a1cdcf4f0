#!/usr/bin/env python3
"""Installs blockyard's headers, libraries, CMake package and pkg-config file.

The prefix can be moved afterwards.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

# Where every file that is not a shared library goes, by its suffix.
FOLDERS = {
    ".h": "include",
    ".hpp": "include",
    ".a": "lib",
    ".cmake": "lib/cmake/blockyard",
    ".pc": "lib/pkgconfig",
    ".f90": "share/blockyard/fortran",
    ".inc": "share/blockyard/fortran",
    "": "share/doc/blockyard",
}
# These include each other by their paths in the checkout, so they keep those.
TORCH_SHIM_FOLDER = "share/blockyard/torch"


class InstallError(Exception):
    pass


def read_manifest() -> tuple[str, list[Path], dict[Path, Path]]:
    """Gives the version, the files, and the PyTorch shim's sources by their relative paths."""
    runfiles = Path(f"{sys.argv[0]}.runfiles")
    if not runfiles.exists():  # Another target is running it.
        runfiles = Path(os.environ.get("RUNFILES_DIR", ""))
    # The repository's name depends on the workspace that uses it.
    manifest = next(runfiles.glob("*/install_manifest.txt"), None)
    if manifest is None:
        raise InstallError("run this as: ./bazelw run //:install -- PREFIX")
    version, files, shim = manifest.read_text().splitlines()
    return (
        version,
        [runfiles / name for name in files.split()],
        {Path(name.partition("/")[2]): runfiles / name for name in shim.split()},
    )


def stage_shared_library(source: Path, lib: Path, version: str) -> None:
    """`source` is named by its soname, such as libblockyard.so.0."""
    file = lib / f"{source.stem}.{version}"
    stage_file(source, file, version)
    file.chmod(0o755)
    (lib / source.name).symlink_to(file.name)
    (lib / source.stem).symlink_to(source.name)


def stage_file(source: Path, file: Path, version: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    content = source.read_bytes()
    if source.suffix == ".in":
        content = content.replace(b"@VERSION@", version.encode())
    file.write_bytes(content)


def publish(stage: Path, prefix: Path) -> None:
    """Replaces each file whole, so that a running program keeps the library it has."""
    for source in sorted(stage.rglob("*")):
        file = prefix / source.relative_to(stage)
        if source.is_dir():
            file.mkdir(parents=True, exist_ok=True)
            continue
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            Path(shutil.copy(source, folder, follow_symlinks=False)).replace(file)


def install(prefix: Path) -> str:
    version, files, shim = read_manifest()
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as scratch:
        stage = Path(scratch)
        for file in files:
            if ".so" in file.suffixes:
                stage_shared_library(file, stage / "lib", version)
            else:
                name = Path(file.name.removesuffix(".in"))
                stage_file(file, stage / FOLDERS[name.suffix] / name, version)
        for name, file in shim.items():
            stage_file(file, stage / TORCH_SHIM_FOLDER / name, version)
        publish(stage, prefix)
    return version


def main() -> None:
    parser = argparse.ArgumentParser(prog="./bazelw run //:install --", description=__doc__)
    parser.add_argument("prefix", help="a folder, such as /usr/local or ~/.local")
    argument = parser.parse_args().prefix
    if not argument:
        parser.error("the prefix is empty")
    # Bazel starts programs in a folder of its own.
    prefix = Path(os.environ.get("BUILD_WORKING_DIRECTORY", ""), os.path.expanduser(argument))
    try:
        print(f"Installed blockyard {install(prefix)} in {prefix}")
    except (InstallError, OSError) as error:
        sys.exit(f"blockyard: cannot install in {prefix}: {error}")


if __name__ == "__main__":
    main()
