"""Finds an OpenCL device on a node that may have a driver, and no loader or nothing that names the driver."""

import os
import subprocess
import sys
from pathlib import Path

DRIVERS = ["libnvidia-opencl.so.1", "libamdocl64.so", "libpocl.so.2"]
HINT = (
    f"None of {', '.join(DRIVERS)} gave one either. If the node has a GPU, install its driver's OpenCL library, or put "
    "that library's folder in LD_LIBRARY_PATH. NVIDIA's containers have it if NVIDIA_DRIVER_CAPABILITIES has compute."
)


def find(device: str, tree: Path) -> tuple[dict[str, str] | None, str]:
    """The variables with which `h5jet doctor` lists the device, if there are any, and what it says."""
    (vendors := tree / "vendors").mkdir()
    for driver in DRIVERS:
        (vendors / f"{driver}.icd").write_text(f"{driver}\n")
    # Some loaders need the slash.
    drivers = {"OCL_ICD_VENDORS": f"{vendors}/"}
    loader = {"LD_LIBRARY_PATH": ":".join(filter(None, [str(tree / "loader"), os.environ.get("LD_LIBRARY_PATH")]))}
    doctor = [str(tree / "target/release/h5jet"), "doctor", sys.executable]
    sign = "(a GPU;" if device == "gpu" else f"device {device}:"
    reports = []
    for settings in ({}, drivers, loader, loader | drivers):
        done = subprocess.run(doctor, env=os.environ | settings, stdout=subprocess.PIPE, text=True)
        reports.append(done.stdout)
        if sign in done.stdout:
            return settings, done.stdout
    return None, reports[0]
