"""The C API, as installed, and its example."""

import json
import os
import re
import shlex
import subprocess

import hosts
import pytest
from support import ROOT


@pytest.fixture
def link(prefix, tmp_path):
    env = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = shlex.split(subprocess.check_output(["pkg-config", "--cflags", "--libs", "h5jet"], env=env, text=True))
    return lambda build, source, *more: build.compile(source, tmp_path, *flags, *more)


def test_settings_and_bad_arguments(run, link):
    assert run.plain(link(hosts.build("2.2"), "api.c"), "settings").stderr == ""


def test_a_program_may_set_variables_after_it_has_used_the_setters(run, link):
    run.plain(link(hosts.build("2.2"), "api.c"), "late")
    assert json.loads((run.folder / "late.json").read_text())["threads"] == 3


@pytest.mark.parametrize("selected", [False, True])
@pytest.mark.parametrize("how", ["access", "parallel", "enable"])
def test_each_way_works_with_and_without_the_environment(run, build, link, compiled, prefix, how, selected):
    launcher = [prefix / "bin/h5jet", "run"] if selected else []
    run.plain(*launcher, link(build, "api.c"), how, timeout=60)
    assert run.plain(compiled(build), "verify").stdout == "x\n"


def test_the_example_is_accelerated_both_ways(run, build, link):
    outcome = run.plain(link(build, ROOT / "examples/write.c"))
    assert re.fullmatch(r"16 chunks, from 16777216 to \d+ bytes\n", outcome.stdout) and outcome.stderr == ""
    run.plain(build.bin / "h5diff", "selected.h5", "plain.h5")


@pytest.mark.parametrize("old", ["1.10", "1.12"])
def test_on_an_old_hdf5_the_example_says_why_and_still_writes(run, link, old):
    outcome = run.plain(link(build := hosts.build(old), ROOT / "examples/write.c"))
    assert re.match(rf"going on without h5jet: HDF5 {old}.\d+ is accelerated only .* `h5jet run`", outcome.stderr)
    assert outcome.stdout.startswith("0 chunks")
    run.plain(build.bin / "h5diff", "selected.h5", "plain.h5")


@pytest.mark.parametrize("version", ["1.10", "1.14.6", "2.2"])
@pytest.mark.parametrize("selected", [False, True])
def test_fz_keeps_its_bound_whatever_the_floating_point_mode(run, link, prefix, version, selected):
    launcher = [prefix / "bin/h5jet", "run"] if selected and version != "1.10" else []
    assert run.plain(*launcher, link(hosts.build(version), "fz.c", "-lm")).stderr == ""
