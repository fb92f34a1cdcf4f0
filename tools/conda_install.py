"""Usage: conda_install.py DOWNLOADS PREFIX PACKAGE...

Installs from conda-forge on a machine that has no conda client. It runs on Python 3.8.
"""

from __future__ import annotations

import asyncio
import sys
from pathlib import Path

import rattler  # type: ignore[import-not-found]


async def install(downloads: Path, prefix: Path, packages: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
