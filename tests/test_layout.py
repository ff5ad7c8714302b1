"""The rules of the layout that Cargo cannot enforce by itself. docs/internals/architecture.md states them."""

import graphlib
import json
import re
import subprocess

import pytest
from support import ROOT


def code_of(path):
    """A file without its comments and its inline tests."""
    return re.sub(r"//.*", "", path.read_text().split("#[cfg(test)]\nmod tests {")[0])


def modules_of(source):
    names = {path: path.relative_to(source).with_suffix("").parts for path in source.rglob("*.rs")}
    return {name[:-1] if name[-1] in ("mod", "lib") else name: code_of(path) for path, name in names.items()}


def paths_in(tree):
    """The paths in a `use` tree, such as `a::{b, c::{self, d}}`."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        flat = ",".join(group[1] + item.strip() for item in group[2].split(",") if item.strip())
        tree = tree[: group.start()] + flat + tree[group.end() :]
    return [[name for name in path.split(" as ")[0].strip().split("::") if name != "self"] for path in tree.split(",")]


def imports_of(modules):
    """For each file, the files that define what it uses. A file that only passes a name on does not count."""
    use = re.compile(r"\buse ([^;]*);")
    used = {name: [path for tree in use.findall(code) for path in paths_in(tree)] for name, code in modules.items()}

    def resolve(module, path):
        first, *rest = path
        if first in ("crate", "super"):
            found = () if first == "crate" else module[:-1]
        elif (*module, first) in modules:
            found = (*module, first)
        else:
            origin = next((other for other in used[module] if other[-1] == first and other != [first]), None)
            return resolve(module, origin + rest) if origin and origin[0] != first else module
        return resolve(found, rest) if rest else found

    def imports(module, code):
        body = re.sub(r"\bmod \w+;", "", use.sub("", code))
        paths = [path for path in used[module] if re.search(rf"\b{re.escape(path[-1])}\b", body)]
        paths += [path.split("::") for path in re.findall(r"\b\w+(?:::\w+)+", body)]
        return {resolve(module, path) for path in paths} - {module}

    return {module: imports(module, code) for module, code in modules.items()}


def test_a_circle_is_seen_through_names_that_are_passed_on():
    modules = {
        (): "mod a; mod b;",
        ("a",): "mod inner; pub use inner::One;",
        ("a", "inner"): "use crate::{b::{self, Two}}; struct One(Two);",
        ("b",): "struct Two(Box<crate::a::One>);",
    }
    assert imports_of(modules) == {(): set(), ("a",): set(), ("a", "inner"): {("b",)}, ("b",): {("a", "inner")}}


@pytest.mark.parametrize("source", ["src", "crates/core/src", "crates/hdf5/src", "crates/offload/src"])
@pytest.mark.parametrize("depth", [1, 2, None], ids=["top modules", "their children", "files"])
def test_no_two_modules_import_each_other_in_a_circle(source, depth):
    graph = {}
    for module, imported in imports_of(modules_of(ROOT / source)).items():
        graph.setdefault(module[:depth], set()).update({other[:depth] for other in imported} - {module[:depth]})
    assert any(graph.values())
    graphlib.TopologicalSorter(graph).prepare()


def test_core_reads_no_environment_and_keeps_only_codec_scratch():
    modules = modules_of(ROOT / "crates/core/src")
    assert [name for name, code in modules.items() if re.search(r"std::(env|fs|process)|getenv|/proc", code)] == []
    statics = {name for name, code in modules.items() if re.search(r"(?<!')\bstatic ", code)}
    assert statics == {("codec", "deflate"), ("codec", "zstandard")}


def test_the_policy_is_safe_and_is_handed_its_runtime_and_its_hdf5():
    modules = modules_of(ROOT / "src/policy")
    assert "#![forbid(unsafe_code)]" in modules[()]
    assert [
        name for name, code in modules.items() if re.search(r"(?<!')\bstatic |Runtime::|OVERRIDES|Panic::", code)
    ] == []
    assert [name for name, code in modules.items() if re.search(r"\bCall\b", code)] == [("hdf5",)]


def test_the_fz_plugin_needs_only_the_codec_and_the_loader():
    command = ["cargo", "metadata", "--no-deps", "--offline", "--format-version", "1"]
    packages = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)["packages"]
    ours = {it["name"]: [other["name"] for other in it["dependencies"] if other.get("path")] for it in packages}

    def needs(name):
        return {*ours[name]}.union(*map(needs, ours[name]))

    assert needs("h5jet-fz") == {"h5jet-fz-filter", "h5jet-fz-codec", "h5jet-loader", "h5jet-guest"}


@pytest.mark.parametrize("page", ["docs/internals/architecture.md", "CONTRIBUTING.md"])
def test_the_paths_that_a_page_names_exist(page):
    paths = re.findall(r"`((?:src|crates|plugin|tests|scripts|python)/[\w./-]*)`", (ROOT / page).read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
