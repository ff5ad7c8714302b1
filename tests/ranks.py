"""Jobs of several MPI ranks, and scripts for programs/ranks.c."""

import json
from functools import cache

import h5py
import hdf5plugin
import hosts
import numpy as np
from support import PLUGINS, Outcome

MPICH = ["mpi-1.14", "mpi"]
GZIP, NOTHING = "2 1:4", (0, 1, 0, 0, 0)


@cache
def program(name, source, folder, *libraries):
    (folder := folder / f"{name}-{str(source).replace('/', '-')}").mkdir()
    return hosts.build(name).compile(source, folder, *libraries, "-lmpi")


def launcher(name, count):
    mpiexec = hosts.build(name).bin / "mpiexec"
    if name == "openmpi":
        local = ["--mca", "pml", "ob1", "--mca", "btl", "self,sm"]
        return [mpiexec, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", *local, "-n", count]
    return [mpiexec, "-launcher", "fork", "-hosts", "127.0.0.1", "-n", count]


class Job:
    """Runs programs on one build of parallel HDF5."""

    def __init__(self, run, name, folder):
        self.run, self.name, self.folder = run, name, folder

    def compile(self, source, *libraries):
        return program(self.name, source, self.folder, *libraries)

    def __call__(self, count, *command, per_node=None, **settings):
        """With `per_node`, so many ranks at a time count as a node. The outcome's report is the sum of the ranks'."""
        if per_node:
            node = f"H5JET_NODE=$PPID-$((${{PMI_RANK:-$OMPI_COMM_WORLD_RANK}} / {per_node}))"
            command = ["sh", "-c", f'{node} exec "$@"', "sh", *command]
        for old in self.run.folder.glob("rank-*.json"):
            old.unlink()
        if settings.get("connector", True):
            settings.setdefault("HDF5_PLUGIN_PATH", f"{PLUGINS}:{hdf5plugin.PLUGIN_PATH}")
        settings = {"report": "rank-%p.json", "threads": 1, "timeout": 120, **settings}
        outcome = self.run.command(*launcher(self.name, count), *command, **settings)
        reports = [json.loads(path.read_text()) for path in self.run.folder.glob("rank-*.json")]
        report = {key: [item for one in reports for item in one[key]] for key in ("datasets", "notices")}
        return Outcome(outcome.status, outcome.stdout, outcome.stderr, report, reports)

    def start(self, script, *arguments, before=(), **settings):
        (self.run.folder / "script").write_text("\n".join(script.lines))
        return self(script.ranks, *before, self.compile("ranks.c"), "script", *arguments, **settings)

    def play(self, script, **settings):
        """Runs a script, and has serial stock HDF5 compare the file with the script's model."""
        outcome = self.start(script, **settings)
        with h5py.File(self.run.folder / "x.h5") as file:
            assert sorted(file) == sorted("abcd"[d] for d in script.models)
            for d, model in script.models.items():
                np.testing.assert_array_equal(file["abcd"[d]][...], model)
        return outcome

    def largest_chunk(self, *names):
        """Its stored size, as a share of its raw size."""
        shares = []
        with h5py.File(self.run.folder / "x.h5") as file:
            for x in map(file.get, names or file):
                x.id.chunk_iter(lambda chunk, x=x: shares.append(chunk.size / 4 / np.prod(x.chunks)))
        return max(shares, default=0)


class Script:
    def __init__(self, ranks, how="new"):
        self.ranks, self.lines, self.models, self.stamp = ranks, [f"open {how}"], {}, 0

    def __call__(self, *words):
        self.lines.append(" ".join(map(str, words)))
        return self

    def create(self, d, shape, chunks, filters=GZIP, allocation=0):
        self.models[d] = np.full(shape, -7, "i4")
        return self("create", d, *shape, *chunks, allocation, filters, ".")

    def write(self, parts, fault="none", faulty=0, zeros=False):
        """`parts` has, for each dataset, the first ranks' first row, step, rows, first column and columns."""
        self.stamp += 1
        self("write", 0 if zeros else self.stamp, fault, faulty, *parts, ".")
        for d, given in parts.items():
            for first, step, rows, left, columns in [*given, *[NOTHING] * (self.ranks - len(given))]:
                self(first, step, rows, left, columns)
                y, x = np.ix_(range(first, first + step * rows, step), range(left, left + columns))
                self.models[d][y, x] = 0 if zeros else self.stamp * 100000 + y * 7 + x * x % 2**32 // 64 % 251
        return self

    def resize(self, d, rows, columns=None):
        old = self.models[d][:, :columns]
        self.models[d] = np.vstack([old[:rows], np.full((max(0, rows - len(old)), old.shape[1]), -7, "i4")])
        return self("resize", d, *self.models[d].shape)

    def delete(self, d):
        del self.models[d]
        return self("delete", d)


def cuts(rng, length, pieces):
    edges = [0, *sorted(rng.integers(0, length + 1, pieces - 1)), length]
    return [(int(a), int(b - a)) for a, b in zip(edges, edges[1:], strict=False)]


def random_parts(rng, shape, ranks):
    """Blocks of rows, of columns, interleaved rows, one rank with all, a few rows, or one rank overlapping another."""
    rows, columns = shape
    top = int(rng.integers(rows))
    ways = [
        [(first, 1, count, 0, columns) for first, count in cuts(rng, rows, ranks)],
        [(0, 1, rows, left, count) for left, count in cuts(rng, columns, ranks)],
        [(rank, ranks, len(range(rank, rows, ranks)), 0, columns) for rank in range(ranks)],
        [(0, 1, rows, 0, columns), *[NOTHING] * (ranks - 1)],
        [(min(top + rank, rows - 1), 1, 1, 0, columns) for rank in range(ranks)],
        [(top, 1, rows - top, 0, columns), *[(top, 1, 1, 5, 90)] * (ranks - 1)],
        [NOTHING] * ranks,
    ]
    parts = ways[rng.integers(len(ways))]
    return [parts[i] for i in rng.permutation(ranks)]


def random_script(seed, ranks):
    rng = np.random.default_rng([seed, ranks])
    script = Script(ranks, rng.choice(["new", "shared", "latest"]))

    def create(d):
        chunks = [(4, 2100), (8, 4000), (3, 700)][rng.integers(3)]
        filters = rng.choice([GZIP, GZIP, "1:1", "2 1:6 3", "2 32015:3", "3 2 1:1", "2 32004", "307:1"])
        script.create(d, (rng.integers(9, 50), rng.integers(4000, 5000)), chunks, filters, rng.integers(4))

    for d in range(3):
        create(d)
    for _ in range(24):
        d, action = rng.integers(3), rng.random()
        if action < 0.6:
            chosen = rng.permutation(3)[: rng.choice([1, 1, 2, 3])]
            parts = {d: random_parts(rng, script.models[d].shape, ranks) for d in chosen}
            script.write(parts, zeros=rng.random() < 0.1)
        elif action < 0.7:
            script("flush")("check", d, -1)
        elif action < 0.75:
            script("check", d, -1 if script.lines[0] == "open shared" else rng.integers(ranks))("reopen", d)
        elif action < 0.82:
            script.resize(d, len(script.models[d]) + rng.integers(1, 9))
        elif action < 0.9:
            script("reopen", d)
        elif action < 0.95:
            script.delete(d)
            create(d)
        else:
            script("close")("open old")
    return script("close")
