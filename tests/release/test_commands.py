"""Runs the manual's commands as they are written, with the tarball for x86-64."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import artifacts
import h5py
import hosts
import pytest
from support import ROOT

# tests/test_recipes.py runs the recipes. The other tests here install h5jet in each way.
PAGES = sorted({path.stem for path in ROOT.glob("docs/*.md")} - {"guarantees", "install", "recipes"})


def script(page):
    """A page's blocks in their order, except those that need Slurm."""
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / f"docs/{page}.md").read_text(), re.M | re.S)
    commands = [text if kind == "sh" else f"python -c {shlex.quote(text)}\n" for kind, text in blocks]
    return "".join(command for command in commands if "srun" not in command)


# pytest-mpi skips a test whose id is "mpi".
@pytest.mark.parametrize("page", PAGES, ids="{}.md".format)
def test_the_commands_of_a_page_succeed(run, page):
    prefix = artifacts.unpack("x86_64", run.folder)
    for name in ("dist", "examples"):
        (run.folder / name).symlink_to(ROOT / name)
    if page == "mpi":
        build = hosts.build("mpi-1.14")
        build.compile("collective.c", run.folder, "-lmpi").rename(run.folder / "model")
    else:
        build = hosts.build("1.14.6")
        build.compile(ROOT / "examples/simulation.f90", run.folder, "-lhdf5_fortran").rename(run.folder / "model")
    path = os.pathsep.join(map(str, [prefix / "bin", Path(sys.executable).parent, build.bin, os.environ["PATH"]]))
    variables = {"PATH": path, "PYTHONPATH": prefix / "share/h5jet/python", "HDF5_CC": "cc", "HDF5_CLINKER": "cc"}
    outcome = run.plain("bash", "-e", "-o", "pipefail", "-c", script(page), report="process-%p.json", **variables)
    said = outcome.stdout + outcome.stderr
    assert not re.search("Nothing was accelerated|changed nothing", said)

    reports = [json.loads(path.read_text()) for path in run.folder.glob("*.json") if path.name != "trace.json"]
    encoded = sum(row["chunks_encoded"] for report in reports for row in report["datasets"])
    if page == "advise":
        assert "/temperature  f32" in said
    elif page == "clusters":
        assert "libh5jet_preload.so" in (run.folder / "apps/modulefiles/h5jet.lua").read_text()
    else:
        assert encoded or re.search(r"(\d+)/\1 +0/0 +direct", said)
    if page == "fz":
        assert "archive.h5 has the same values" in said
        with h5py.File(run.folder / "fz.h5") as file:
            assert file["temperature"].filter_ids == (40123,)


def test_the_recipe_for_archives_does_not_vouch_for_the_copy_of_a_damaged_file(run):
    prefix, build = artifacts.unpack("x86_64", run.folder), hosts.build("1.14.6")
    program = [sys.executable, ROOT / "examples/plain.py"]
    run.plain(prefix / "bin/h5jet", "run", "--compress", "/*=fz:abs=0.01", *program)
    with h5py.File(path := (run.folder / "plain.h5").rename(run.folder / "fz.h5")) as file:
        offset = file["temperature"].id.get_chunk_info(0).byte_offset
    recipe = script("fz")[script("fz").rindex("plugins=") :]
    variables = {"PATH": f"{prefix}/bin:{build.bin}:{os.environ['PATH']}", "status": None}
    assert "the same values" in run.plain("bash", "-c", recipe, **variables).stdout
    with path.open("r+b") as file:
        file.seek(offset + 100)
        file.write(b"junk")
    assert "the same values" not in run.plain("bash", "-c", recipe, **variables).stdout
