"""The manual's links, and what a release says of itself. tests/release runs the manual's commands."""

import re
import subprocess
import tomllib

import pytest
from support import ROOT

PAGES = sorted(str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.M | re.S)


def links(page):
    """Each file that a page links to, with the anchor."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(ROOT / page))
    return [((ROOT / page).parent.joinpath(name).resolve() if name else ROOT / page, anchor) for name, anchor in found]


def anchors(path):
    return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in re.findall(r"^#+ (.*)", prose(path), re.M)}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    assert [(to, at) for to, at in links(page) if not to.exists() or (at and at not in anchors(to))] == []


def test_every_page_is_in_an_index():
    listed = {to for page in ("README.md", "CONTRIBUTING.md") for to, _ in links(page)}
    assert [page for page in PAGES if ROOT / page not in listed] == ["README.md"]


def test_everything_names_the_same_version():
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text()
    assert f"version: {version}\n" in (ROOT / "packaging/conda/recipe.yaml").read_text()
    assert f'version("{version}"' in (ROOT / "packaging/spack/package.py").read_text()
    assert {it for page in PAGES for it in re.findall(r"h5jet-(\d+\.\d+\.\d+)", (ROOT / page).read_text())} == {version}


def test_the_notices_cover_every_library_that_is_linked():
    command = "cargo tree --frozen --edges normal,no-proc-macro --prefix none"
    tree = subprocess.run(command.split(), cwd=ROOT, capture_output=True, text=True, check=True).stdout
    linked = set(re.findall(r"^(?!h5jet)(\S+) v(\S+)", tree, re.M))
    listed = set(re.findall(r"^  (\S+) (\S+)$", (ROOT / "NOTICES").read_text(), re.M))
    assert linked and linked - listed == set(), "run scripts/notices.sh"
