"""What scripts/release.sh leaves in dist/, and the checks that hold for every way of installing."""

import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile

from support import ROOT

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
SOURCE = ROOT / f"dist/h5jet-{VERSION}.tar.gz"
BINARIES = [
    "bin/h5jet",
    "lib/h5jet/libh5jet_preload.so",
    *(f"lib/hdf5/plugin/libh5jet_{it}.so" for it in ("fz", "vol")),
]


def wheel(arch):
    return ROOT / f"dist/h5jet-{VERSION}-py3-none-manylinux_2_28_{arch}.whl"


def unpack(arch, folder):
    """Unpacks a tarball, and gives its prefix."""
    name = f"h5jet-{VERSION}-linux-{arch}"
    with tarfile.open(ROOT / f"dist/{name}.tar.gz") as tarball:
        tarball.extractall(folder, filter="data")
    return folder / name


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments], check=True, stdout=subprocess.DEVNULL)


def check_portable(run, arch):
    """The wheel and the tarball hold the same binaries, which need no more than glibc 2.28, and their notices."""
    shown = " ".join(run.plain(sys.executable, "-m", "auditwheel", "show", wheel(arch)).stdout.split())
    assert f'consistent with the following platform tag: "manylinux_2_28_{arch}"' in shown
    prefix, files = unpack(arch, run.folder), zipfile.ZipFile(wheel(arch))
    for path in BINARIES:
        in_wheel = f"h5jet-{VERSION}.data/" + ("scripts/h5jet" if path == "bin/h5jet" else f"data/{path}")
        assert files.read(in_wheel) == (prefix / path).read_bytes()
        assert not re.search("RPATH|RUNPATH", run.plain("readelf", "--dynamic", prefix / path).stdout)
    assert len([name for name in files.namelist() if ".so" in name]) == 3
    for name in ("LICENSE", "NOTICES"):
        assert files.read(f"h5jet-{VERSION}.dist-info/licenses/{name}") == (ROOT / name).read_bytes()
        assert (prefix / "share/doc/h5jet" / name).read_bytes() == (ROOT / name).read_bytes()


def check_pip_install(run, package):
    """In a new environment, the command and the module accelerate h5py, and uninstalling leaves nothing."""
    venv = run.folder / "a venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip("--python", python := venv / "bin/python", "install", package, "h5py==3.16.0")

    table = run.plain(venv / "bin/h5jet", "run", "--report", "--", python, ROOT / "examples/plain.py").stderr
    assert re.search(r"plain\.h5:/temperature +shuffle\+deflate +64\.0 MiB .* 1/1 +0/0 +direct\n", table)
    job = run.plain(python, ROOT / "examples/job.py")
    assert re.search(r"frames\.h5:/counts .* 16\.0 MiB .* 1/1", job.stdout)
    assert "round trip: written through h5jet" in run.plain(venv / "bin/h5jet", "doctor", python).stdout
    assert run.plain(venv / "bin/h5jet", "--version").stdout == f"h5jet {VERSION}\n"
    assert (venv / "include/h5jet.h").exists() and (venv / "lib/pkgconfig/h5jet.pc").exists()
    assert sorted(path.name for path in (venv / "lib/hdf5/plugin").iterdir()) == ["libh5jet_fz.so", "libh5jet_vol.so"]

    pip("--python", python, "uninstall", "--yes", "h5jet")
    assert list(venv.rglob("*h5jet*")) == []
