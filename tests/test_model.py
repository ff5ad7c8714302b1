"""Random sequences of calls. MODEL_SEEDS sets how many each test plays."""

import os
import zlib

import hosts
import model
import pytest
from support import H5JET

SEEDS = int(os.environ.get("MODEL_SEEDS", 40))


def seeds(*key):
    start = zlib.crc32(repr(key).encode()) % 1000 * 10_000
    return range(start, start + SEEDS)


@pytest.mark.parametrize(
    "settings", [{}, {"memory": 1}, {"memory": "12k"}, {"memory": "60k"}, {"write_behind": "off"}], ids=str
)
def test_random_calls_match_the_model(run, library, settings, request):
    outcome = run(model.play, library, seeds(request.node.name), timeout=3600, **settings)
    assert run.stock(model.verify, library, outcome.value) == []
    assert outcome.stderr == ""
    calls = [row[kind] for row in outcome.report["datasets"] for kind in ("writes", "reads")]
    assert sum(n["accelerated"] for n in calls) > 5 * sum(n.get("hooked", 0) for n in calls) > 0


@pytest.mark.parametrize("settings", [{}, {"memory": "60k"}], ids=str)
@pytest.mark.parametrize("name", ["1.10", "1.12"])
def test_random_calls_match_the_model_on_a_wrapped_hdf5(run, name, settings, request, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(hosts.build(name).lib))
    library, wrapped = hosts.library(name), {"launcher": [H5JET, "run", "--"], "connector": False}
    outcome = run(model.play, library, seeds(request.node.name), False, timeout=3600, **wrapped, **settings)
    assert run.stock(model.verify, library, outcome.value) == []
    assert outcome.stderr == "" and min(outcome.total("chunks_encoded"), outcome.total("chunks_decoded")) > 20 * SEEDS


@pytest.mark.parametrize("library", ["1.14.6", "2.2"], indirect=True)
def test_the_model_describes_stock_hdf5(run, library):
    assert run.stock(model.verify, library, run.stock(model.play, library, range(20), False)) == []


@pytest.mark.parametrize("memory", ["256M", "2M", "20k"])
def test_random_calls_give_the_same_bytes_at_any_thread_count(run, library, memory):
    arguments = library, [*range(12), 32], True, False
    first, *others = (run(model.play, *arguments, threads=n, memory=memory).value for n in (1, 2, 16))
    for other in others:
        assert [path for path in first if first[path][1] != other[path][1]] == []
