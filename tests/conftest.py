import functools
import os
import re
import subprocess

import hosts
import pytest
from support import PLUGINS, ROOT, SHARED, Runner

BUILDS = ["1.14.0", "1.14.6", "2.2"]
# `scripts/test.sh --quick` runs the first case on h5py of each test in these files.
QUICK = "chunk_traps direct_rules faults fork forwarding lossy_rules model no_room reentry streaming"
# CI accepts a skip only for what it cannot install.
EXCUSES = "no real data|no private mounts"


def pytest_collection_modifyitems(config, items):
    def is_quick(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        on_h5py = parameters.get("library", "h5py") == "h5py" and not {"build", "compiled"} & {*item.fixturenames}
        return on_h5py and item.path.stem.removeprefix("test_") in QUICK.split()

    if os.environ.get("QUICK_TESTS"):
        first_cases = {}
        for item in filter(is_quick, items):
            first_cases.setdefault(item.function, item)
        config.hook.pytest_deselected(items=[item for item in items if item not in first_cases.values()])
        items[:] = first_cases.values()


@pytest.fixture
def run(tmp_path):
    assert (PLUGINS / "libh5jet_vol.so").exists(), "run the tests through scripts/test.sh"
    return Runner(tmp_path)


@pytest.fixture(params=BUILDS)
def build(request):
    return hosts.build(request.param)


@pytest.fixture(params=[*BUILDS, "h5py"])
def library(request, monkeypatch):
    """conda-forge's builds are thread-safe, and h5py's is not."""
    path = hosts.library(request.param)
    # Otherwise Python loads the system's OpenSSL first, which is too old for conda-forge's HDF5.
    monkeypatch.setenv("LD_LIBRARY_PATH", os.path.dirname(path))
    return path


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installation, outside the checkout and with spaces in its path."""
    folder = tmp_path_factory.mktemp("installed") / "my tools"
    subprocess.run([ROOT / "scripts/install.sh", "--prefix", folder], check=True, capture_output=True)
    return folder


@pytest.fixture
def h5jet(run, prefix):
    """Runs the installed command, in an environment with none of our variables."""
    return functools.partial(run.plain, prefix / "bin/h5jet")


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    programs = {}

    def lifecycle(build):
        if build.lib not in programs:
            programs[build.lib] = build.compile("lifecycle.c", tmp_path_factory.mktemp("c"), "-pthread")
        return programs[build.lib]

    return lifecycle


@pytest.fixture
def shared():
    if not (SHARED / "data").exists():
        pytest.skip(f"no real data: it needs the arrays and files of other projects, in {SHARED / 'data'}")
    return SHARED / "data"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") and not re.search(EXCUSES, str(report.longrepr)):
        report.outcome, report.longrepr = "failed", f"CI must have every tool: {report.longrepr}"
    return report
