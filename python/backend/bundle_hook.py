"""Adds the libraries, their licences and the sources that are compiled on first use, to the wheel.

It also adds the prebuilt shims for PyTorch that lie in the folder named by BLOCKYARD_SHIMS.
"""

import os
import platform
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return  # The package then finds them in the checkout.
        root = Path(self.root)
        built = root / os.environ.get("BLOCKYARD_BUILT", "bazel-bin")
        files = {name: built / name for name in self.config["built"]}
        for pattern in self.config["sources"]:
            files |= {str(path.relative_to(root)): path for path in root.glob(pattern)}

        # Copies, since Bazel's outputs are read-only.
        self._staging = tempfile.TemporaryDirectory()
        for name, source in files.items():
            copy = Path(self._staging.name, name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
            copy.chmod(0o755 if ".so" in copy.suffixes else 0o644)
        build_data["force_include"][self._staging.name] = "blockyard/_bundled"
        if shims := os.environ.get("BLOCKYARD_SHIMS"):
            build_data["force_include"][shims] = "blockyard/torch/prebuilt"
        # Nothing depends on the version of Python.
        build_data.update(pure_python=False, tag=f"py3-none-linux_{platform.machine()}")
