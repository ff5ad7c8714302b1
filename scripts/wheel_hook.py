"""Puts what scripts/install.sh installs into the wheel. None of it is linked to a version of Python."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
            sys.exit("h5jet runs only on Linux, on x86-64 and aarch64.")
        if version == "editable":
            sys.exit("The Python module must be installed beside the plugin: run pip install without --editable.")
        self.stage = TemporaryDirectory()
        prefix, script = Path(self.stage.name), Path(self.root, "scripts/install.sh")
        if subprocess.run(["bash", script, "--prefix", prefix], stdout=subprocess.DEVNULL).returncode != 0:
            sys.exit("h5jet could not be built; the cause is above.")
        build_data["shared_scripts"][str(prefix / "bin/h5jet")] = "h5jet"
        build_data["shared_data"].update({str(prefix / folder): folder for folder in ("include", "lib")})
        machine = os.environ.get("RELEASE_ARCH") or platform.machine()
        build_data.update(pure_python=False, tag=f"py3-none-linux_{machine}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.stage.cleanup()
