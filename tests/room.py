"""Takes disk space or memory away from a program, and gives it back."""

import ctypes
import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np

# Gives a program mounts of its own, which go when it ends.
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]
CAN_MOUNT = not subprocess.run([*PRIVATE_MOUNTS, "mount", "-t", "tmpfs", "-", "/tmp"], capture_output=True).returncode
CAUSES = {"file size": "File too large", "disk": "No space left"}
REMOUNT, AMPLE = 32, 1 << 32


def launcher(kind):
    return PRIVATE_MOUNTS if kind == "disk" else ()


def mount(folder, size=AMPLE, flags=0):
    assert ctypes.CDLL(None).mount(b"-", os.fsencode(folder), b"tmpfs", flags, b"size=%d" % size) == 0


def limit_file_size(size=resource.RLIM_INFINITY):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def limit_memory(room=None):
    """Leaves so many bytes of address space, or lifts the limit."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + room if room else resource.RLIM_INFINITY, resource.RLIM_INFINITY))


class Room:
    """The space in the folder `disk`, which is a file system of its own if that is the kind."""

    def __init__(self, kind):
        self.kind = kind
        os.makedirs("disk", exist_ok=True)
        if kind == "disk":
            mount("disk")

    def leave(self, size=AMPLE):
        """Leaves room for a file of this size, or of the size that it has already."""
        if self.kind == "disk":
            disk = os.statvfs("disk")
            mount("disk", max(size, (disk.f_blocks - disk.f_bfree) * disk.f_frsize), REMOUNT)
        else:
            limit_file_size(size)


def noise(count):
    return np.random.default_rng(0).integers(0, 2**31, count, "i4")
