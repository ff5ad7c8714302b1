"""pip builds h5jet from source, with the machine's own compilers."""

import artifacts
import pytest
from support import ROOT


@pytest.mark.parametrize("package", [artifacts.SOURCE, f"git+{ROOT.as_uri()}"], ids=["distribution", "git"])
def test_pip_builds_a_working_installation(run, monkeypatch, package):
    # Optimising would take minutes and prove no more, and so would building the dependencies twice.
    monkeypatch.setenv("CARGO_BUILD_BUILD_DIR", str(ROOT / "target/stage/unoptimised"))
    monkeypatch.setenv("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
    monkeypatch.setenv("CARGO_PROFILE_RELEASE_LTO", "off")
    artifacts.check_pip_install(run, package)
