"""Plays random calls on a file, and checks each answer against arrays in memory."""

import ctypes
import hashlib
import math
import os
import random
import traceback
import zlib
from pathlib import Path

import numpy as np
from capi import (
    ALL,
    BITSHUFFLE,
    BLOSC,
    BZIP2,
    DEFLATE,
    FLETCHER32,
    LZ4,
    OR,
    READ_ONLY,
    READ_WRITE,
    SET,
    SHUFFLE,
    UNLIMITED,
    ZSTD,
    Hdf5,
    attempt,
    dims,
)
from room import limit_file_size, limit_memory

NUMBERS = ["i1", "<u2", ">i4", "<f4", ">f8", "<i8"]
OTHERS = ["S3", [("a", "<i2"), ("b", ">f4"), ("c", "u1")]]
FILTERS = [
    (SHUFFLE,),
    (SHUFFLE,),
    (DEFLATE, 0),
    (DEFLATE, 1),
    (DEFLATE, 6),
    (FLETCHER32,),
    (LZ4, 0),
    (LZ4, 40),
    (ZSTD, 1),
    (BZIP2, 1),
    (BITSHUFFLE, 8, 2),
    # With LZ4, the reference plugin can overrun its heap.
    (BLOSC, 0, 0, 0, 0, 5, 1, 0),
]


class Dataset:
    """What a dataset should hold."""

    def __init__(self, rng, large=False):
        rank = rng.choice([2, 3] if large else [1, 1, 2, 2, 2, 3, 3, 5])
        least, most = {2: (300, 700), 3: (40, 75)}[rank] if large else (1, {1: 80, 2: 18, 3: 8, 5: 3}[rank])
        shape = [rng.randint(least, most) for _ in range(rank)]
        # With the latest format, the number of unlimited dimensions picks the kind of index.
        growth = rng.choice([[0], [0, 3], [0, 3, UNLIMITED], [UNLIMITED]])
        self.max = [min(n + rng.choice(growth), UNLIMITED) for n in shape]
        self.chunks = (
            shape
            if rng.random() < 0.15
            else [rng.randint(n // 4 if large else 1, min(n + 2, m)) for n, m in zip(shape, self.max, strict=True)]
        )
        self.born_whole, self.viewed = self.chunks == shape, False
        self.numeric = rng.random() < 0.75
        self.dtype = np.dtype(rng.choice(NUMBERS if self.numeric else OTHERS))
        self.filters = rng.sample([f for f in FILTERS if not large or f[0] != BZIP2], rng.choice([1, 1, 2, 2, 3]))
        if rng.random() < 0.3:
            self.filters = [(SHUFFLE,)]
        # HDF5 sets the element size of only the first shuffle.
        self.filters = list({f[0]: f for f in self.filters}.values())
        # HDF5's own cache keeps a stale mask if a filter stops declining and the chunk's size comes out the same.
        self.filters.sort(key=lambda f: f[0] != BITSHUFFLE)
        if any(f[0] == BLOSC for f in self.filters):
            self.filters = [f for f in self.filters if f[0] in (BLOSC, SHUFFLE, FLETCHER32)]
        self.fill = np.zeros(1, self.dtype)
        self.values = np.zeros(shape, self.dtype)
        self.handles, self.forwarded = [], 0
        self.masked = self.ever_masked = self.shrunk = self.leaves_holes = self.allocates_late = False

    def may_be_in_hdf5s_cache(self):
        return self.forwarded or self.viewed or self.shrunk or self.max == self.chunks

    def encode(self, raw, skip):
        """The mask and bytes of a chunk. Filters that are awkward in Python are always skipped."""
        mask = 0
        for position, (number, *level) in enumerate(self.filters):
            if number == DEFLATE and not skip():
                raw = zlib.compress(raw, level[0])
            elif number == SHUFFLE and not skip():
                size, whole = self.dtype.itemsize, len(raw) // self.dtype.itemsize * self.dtype.itemsize
                raw = np.frombuffer(raw[:whole], "u1").reshape(-1, size).T.tobytes() + raw[whole:]
            else:
                mask |= 1 << position
        return mask, raw

    def chunk_at(self, origin):
        """The chunk's region within the dataset and within the chunk."""
        lengths = [min(c, n - o) for o, c, n in zip(origin, self.chunks, self.values.shape, strict=True)]
        return tuple(slice(o, o + n) for o, n in zip(origin, lengths, strict=True)), tuple(slice(n) for n in lengths)


class Play:
    """One seed in 25 has chunks of up to 4 MiB. Stock HDF5 is spared `masks`, and stores that fail."""

    def __init__(self, h, seed, masks, memory_limits):
        self.large, self.memory_limits = seed % 25 == 7, memory_limits
        self.h, self.rng, self.numpy, self.masks = h, random.Random(seed), np.random.default_rng(seed), masks
        self.path, self.datasets, self.names, self.trace = f"model-{seed}.h5", {}, 0, []
        self.access = {"libver_bounds": (2, 2) if h.is_old else (3, 3)} if self.rng.random() < 0.7 else {}
        self.file = h.create_file(self.path, **self.access)
        self.forwarding = h.forwarding()

    def run(self, steps=60):
        multi = 0 if self.h.is_old else 3
        weights = {
            self.write: 30, self.read: 20, self.frames: 4, self.multi: multi, self.forwarded_write: 3,
            self.forwarded_read: 4, self.resize: 8, self.flush: 4, self.close_handle: 10, self.open_handle: 4,
            self.reopen_file: 1, self.second_file: 1, self.direct_write: 5, self.direct_read: 3, self.inspect: 3,
            self.copy: 2, self.recreate: 2, self.rename: 1, self.refresh: 1, self.virtual: 2, self.image: 1,
            self.external: 1, self.mount: 0.2, self.fork: 1, self.nest: 3, self.nearly_fill_disk: 1,
            self.fill_disk: 3, self.use_up_memory: 0.2,
        }  # fmt: skip
        self.create()
        self.create()
        self.act(self.rng.choices(list(weights), list(weights.values()), k=steps))
        self.close_all()
        self.h.Fclose(self.file)
        return {name: (d.dtype, d.values.tobytes()) for name, d in self.datasets.items()}

    # Pieces

    def act(self, actions):
        for action in actions:
            name = self.rng.choice(sorted(self.datasets))
            self.trace.append(f"{action.__name__} {name}")
            if self.datasets[name].values.size or action in (self.resize, self.recreate):
                action(name, self.datasets[name])

    def act_a_little(self, *others):
        self.act(self.rng.choices([self.write, self.write, self.read, self.frames, self.close_handle, *others], k=4))

    def new_name(self):
        self.names += 1
        return f"d{self.names}"

    def random(self, d, count, dtype=None):
        if d.numeric:
            return self.numpy.integers(0, self.rng.choice([2, 100]), count).astype(dtype or d.dtype)
        return self.numpy.integers(1, 100, count * d.dtype.itemsize, "u1").view(d.dtype)

    def create(self, name=None):
        d, name, settings = Dataset(self.rng, self.large), name or self.new_name(), {}
        if (kind := self.rng.random()) < 0.4:
            d.values[...] = d.fill = self.random(d, 1)
            settings["fill_value"] = (self.h.type(d.dtype), d.fill)
        elif kind < 0.55:
            settings["fill_time"], d.leaves_holes = (1,), True
        if self.rng.random() < 0.15:
            d.allocates_late = self.rng.random() < 0.5
            settings["alloc_time"] = (1 + d.allocates_late,)
            # Chunks allocated but never filled have no defined values.
            settings.pop("fill_time", None)
        d.handles.append(
            self.h.create(self.file, name, d.values.shape, d.chunks, d.dtype, d.filters, d.max, **settings)
        )
        self.datasets[name] = d

    def handle(self, name):
        if not self.datasets[name].handles:
            self.open_handle(name, self.datasets[name])
        return self.rng.choice(self.datasets[name].handles)

    def close_all(self, *only):
        for d in only or self.datasets.values():
            while d.handles:
                self.h.Dclose(d.handles.pop())

    def check(self, handle, d):
        assert self.h.read(handle, d.dtype).tobytes() == d.values.tobytes()

    def slab(self, space, shape, operation):
        axes = []
        for n in shape:
            start = self.rng.choice([0, self.rng.randrange(n)])
            block = self.rng.choice([1, n - start, self.rng.randint(1, n - start)])
            stride = block + self.rng.choice([0, 1, 2, 5])
            most = (n - start - block) // stride + 1
            axes.append((start, stride, self.rng.choice([most, self.rng.randint(1, most)]), block))
        self.h.Sselect_hyperslab(space, operation, *(dims(*field) for field in zip(*axes, strict=True)))
        picks = [[at + i * stride + j for i in range(count) for j in range(block)] for at, stride, count, block in axes]
        return np.ravel_multi_index(np.ix_(*picks), shape).ravel()

    def points(self, space, shape, positions):
        self.h.Sselect_elements(space, SET, len(positions), np.array(np.unravel_index(positions, shape), "u8").T.copy())
        return positions

    def select(self, d):
        """The two dataspaces, the positions that each selects, and the length of the buffer."""
        h, shape, size = self.h, d.values.shape, d.values.size
        file, kind = h.space(shape), self.rng.random()
        if kind < 0.2:
            file, in_file = self.rng.choice([ALL, file]), np.arange(size)
        elif kind < 0.75:
            in_file = self.slab(file, shape, SET)
        elif kind < 0.9 and not self.large:
            in_file = np.union1d(self.slab(file, shape, SET), self.slab(file, shape, OR))
            # HDF5 gets some unions of strided slabs wrong, and then fails or crashes on them.
            if h.Sis_regular_hyperslab(file):
                return self.select(d)
        else:
            in_file = self.points(file, shape, self.numpy.permutation(size)[: self.rng.randint(1, min(size, 4000))])
        n, kind = len(in_file), self.rng.random()
        if kind < 0.2:
            return ALL, file, in_file, in_file, size
        if kind < 0.6:
            return self.rng.choice([h.block([n]), h.space([n])]), file, np.arange(n), in_file, n
        if kind < 0.7 and n <= 4000:
            # Of the file's rank, or HDF5 1.14 overruns its heap.
            memory = h.space(outer := [2 * n] + [1] * (len(shape) - 1))
            return memory, file, self.points(memory, outer, self.numpy.permutation(2 * n)[:n]), in_file, 2 * n
        rows = self.rng.choice([k for k in range(1, min(n, 12) + 1) if n % k == 0])
        step = self.rng.randint(1, 2)
        outer = (rows + 1, n // rows * step + 2)
        h.Sselect_hyperslab(memory := h.space(outer), SET, dims(1, 2), dims(1, step), dims(rows, n // rows), None)
        return memory, file, np.arange(math.prod(outer)).reshape(outer)[1:, 2::step].ravel(), in_file, math.prod(outer)

    def part(self, name, d, writing):
        """The arguments of a read or write, and what to do once it has been made."""
        memory, file, in_memory, in_file, length = self.select(d)
        dtype = self.rng.choice(NUMBERS) if d.numeric and self.rng.random() < 0.3 else d.dtype
        # On HDF5 1.14 this pair is forwarded, which the model must know about in advance.
        if {np.dtype(dtype), d.dtype} == {np.dtype(">f8"), np.dtype("<f4")}:
            dtype = d.dtype
        buffer = self.random(d, length, dtype)
        if not writing and d.leaves_holes:
            buffer[in_memory] = np.zeros(1, dtype)
        before = buffer.copy()

        def after():
            if writing:
                d.values.flat[in_file] = buffer[in_memory].astype(d.dtype)
            else:
                before[in_memory] = d.values.flat[in_file].astype(dtype)
            assert buffer.tobytes() == before.tobytes()
            buffer.view("u1")[:] = 255

        return (self.handle(name), self.h.type(dtype), memory, file), buffer, after

    def heal(self, name, d):
        """HDF5 itself keeps a stale mask when it overwrites a chunk at the same size, so let the connector do that."""
        if d.masked:
            d.values[...] = self.random(d, d.values.size).reshape(d.values.shape)
            self.h.write(self.handle(name), d.values)
            d.masked = False

    def leave_to_hdf5(self, name, d):
        d.forwarded += 1
        # After many forwarded calls, the connector forwards small ones too.
        if d.forwarded > 12:
            self.heal(name, d)

    # Actions

    def write(self, name, d, transfer=0):
        ids, buffer, after = self.part(name, d, True)
        self.h.Dwrite(*ids, transfer, buffer)
        after()

    def read(self, name, d, transfer=0):
        ids, buffer, after = self.part(name, d, False)
        self.h.Dread(*ids, transfer, buffer)
        after()

    def frames(self, name, d):
        writing, rest = self.rng.random() < 0.4, d.values.shape[1:]
        for i in range(len(d.values))[:: self.rng.choice([1, 1, 2, -1])][:20]:
            start = (i, *(0 for _ in rest))
            if writing:
                d.values[i : i + 1] = self.random(d, math.prod(rest)).reshape(1, *rest)
                self.h.write(self.handle(name), d.values[i : i + 1], start)
            else:
                found = self.h.read(self.handle(name), d.dtype, start, (1, *rest))
                assert found.tobytes() == d.values[i : i + 1].tobytes()

    def multi(self, *_):
        writing = self.rng.random() < 0.5
        parts = [self.part(name, d, writing) for name, d in self.datasets.items() if d.values.size]
        ids = [np.array(column, "i8") for column in zip(*(part[0] for part in parts), strict=True)]
        buffers = np.array([part[1].ctypes.data for part in parts], "u8")
        (self.h.Dwrite_multi if writing else self.h.Dread_multi)(len(parts), *ids, 0, buffers)
        for part in parts:
            part[2]()

    def forwarded_write(self, name, d):
        self.heal(name, d)
        self.leave_to_hdf5(name, d)
        self.write(name, d, self.forwarding)

    def forwarded_read(self, name, d):
        self.leave_to_hdf5(name, d)
        self.read(name, d, self.forwarding)

    def resize(self, name, d):
        lowest = [0 if self.rng.random() < 0.3 else n for n in d.values.shape]
        shape = [
            self.rng.randint(low, min(m, max(n, 2) + 3))
            for low, n, m in zip(lowest, d.values.shape, d.max, strict=True)
        ]
        # HDF5 forgets to record that it has deleted the chunk of a single-chunk index.
        if (math.prod(shape) > 4000 and not self.large) or (0 in shape and d.max == d.chunks):
            return
        if any(new < old for new, old in zip(shape, d.values.shape, strict=True)) and d.values.size:
            self.heal(name, d)
            d.shrunk = True
        self.h.Dset_extent(self.handle(name), dims(*shape))
        common = tuple(slice(min(pair)) for pair in zip(shape, d.values.shape, strict=True))
        old, d.values = d.values, np.full(shape, d.fill[0], d.dtype)
        d.values[common] = old[common]

    def flush(self, name, _):
        h, handle = self.h, self.handle(name)
        flushes = [(h.Fflush, self.file, 0), (h.Fflush, handle, 1), (h.Dflush, handle), (h.Oflush, handle)]
        call, *arguments = self.rng.choice(flushes)
        call(*arguments)

    def open_handle(self, name, d):
        access = self.h.list("DATASET_ACCESS", chunk_cache=(7, self.rng.choice([0, 300, 1 << 24]), 0.5))
        opener = self.rng.choice([self.h.Dopen2, self.h.Oopen])
        d.handles.append(opener(self.file, name, access if self.rng.random() < 0.1 else 0))

    def close_handle(self, _, d):
        if d.handles:
            self.h.Dclose(d.handles.pop(self.rng.randrange(len(d.handles))))

    def reopen_file(self, *_):
        # The file's id may go first; it then stays open until its datasets are closed.
        for step in self.rng.sample([self.close_all, lambda: self.h.Fclose(self.file)], 2):
            step()
        self.file = self.h.Fopen(self.path, READ_WRITE, self.h.list("FILE_ACCESS", **self.access))

    def second_file(self, name, d):
        other = self.h.Freopen(self.file) if self.rng.random() < 0.5 else self.h.Fopen(self.path, READ_WRITE, 0)
        self.check(handle := self.h.Dopen2(other, name, 0), d)
        self.h.Dclose(handle)
        self.h.Fclose(other)

    def origin(self, d):
        return [self.rng.randrange(n) // c * c for n, c in zip(d.values.shape, d.chunks, strict=True)]

    def direct_write(self, name, d):
        origin, chunk = self.origin(d), np.full(d.chunks, d.fill[0], d.dtype)
        outer, inner = d.chunk_at(origin)
        chunk[inner] = self.random(d, chunk[inner].size).reshape(chunk[inner].shape)
        mask, stored = d.encode(chunk.tobytes(), lambda: self.rng.random() < 0.6)
        only_chunk = d.max == d.chunks and not d.born_whole
        if mask and (not self.masks or d.forwarded > 10 or only_chunk):
            return
        # A program must mind HDF5's traps itself: first another size, and then a fresh lookup.
        self.h.write_chunk(self.handle(name), origin, stored + b"-", mask)
        self.h.write_chunk(self.handle(name), origin, stored, mask)
        d.values[outer] = chunk[inner]
        d.masked |= mask != 0
        d.ever_masked |= d.masked
        if d.ever_masked:
            self.reopen_file()

    def direct_read(self, name, d):
        origin, found = self.origin(d), []
        outer, inner = d.chunk_at(origin)
        if attempt(lambda: found.extend(self.h.read_chunk(self.handle(name), origin))):
            assert d.values[outer].tobytes() == d.fill.tobytes() * d.values[outer].size
        elif found[0] == 0 and d.filters == [(SHUFFLE,)]:
            planes = np.frombuffer(found[1][: math.prod(d.chunks) * d.dtype.itemsize], "u1").reshape(
                d.dtype.itemsize, -1
            )
            assert planes.T.copy().view(d.dtype).reshape(d.chunks)[inner].tobytes() == d.values[outer].tobytes()

    def inspect(self, name, d):
        count, handle = dims(0), self.handle(name)
        self.h.Fget_filesize(self.file, dims(0))
        self.h.Dget_num_chunks(handle, self.h.space(d.values.shape), count)
        written = d.values.tobytes() != d.fill.tobytes() * d.values.size
        assert not written or (count[0] > 0 and self.h.Dget_storage_size(handle) > 0)

    def copy(self, name, d):
        if len(self.datasets) < 4:
            # HDF5 can corrupt its heap when it copies a dataset with chunks in its own cache.
            if d.may_be_in_hdf5s_cache() or not self.masks:
                self.close_all(d)
            self.h.Ocopy(self.file, name, self.file, other := self.new_name(), 0, 0)
            twin = self.datasets[other] = Dataset(self.rng)
            vars(twin).update(vars(d), values=d.values.copy(), handles=[])

    def recreate(self, name, d):
        for step in self.rng.sample([lambda: self.close_all(d), lambda: self.h.Ldelete(self.file, name, 0)], 2):
            step()
        self.create(name)

    def rename(self, name, _):
        self.h.Lmove(self.file, name, self.file, other := self.new_name(), 0, 0)
        self.datasets[other] = self.datasets.pop(name)

    def refresh(self, name, d):
        self.close_all(d)
        self.h.Drefresh(self.handle(name))

    def virtual(self, name, d):
        h, shape = self.h, d.values.shape
        creation = h.list("DATASET_CREATE", virtual=(h.space(shape), ".", name, h.space(shape)), obj_track_times=(0,))
        view = h.Dcreate2(self.file, "view", h.type(d.dtype), h.space(shape), 0, creation, 0)
        if self.rng.random() < 0.3 and not d.masked:
            d.values[...] = self.random(d, d.values.size).reshape(shape)
            d.forwarded += 1
            h.write(view, d.values)
        self.check(view, d)
        d.viewed = True
        h.Dclose(view)
        h.Ldelete(self.file, "view", 0)

    def image(self, name, d):
        h = self.h
        h.Fflush(self.file, 0)
        Path("snapshot.h5").write_bytes(Path(self.path).read_bytes())
        # The latest format marks a file as open, and a snapshot of it cannot be opened.
        if not self.access:
            self.check(handle := h.Dopen2(snapshot := h.Fopen("snapshot.h5", READ_ONLY, 0), name, 0), d)
            h.Dclose(handle)
            h.Fclose(snapshot)

    def external(self, name, d):
        h = self.h
        h.Lcreate_external(self.path, name, other := h.create_file("other.h5"), "link", 0, 0)
        self.check(handle := h.Dopen2(other, "link", 0), d)
        h.Dclose(handle)
        h.Fclose(other)

    def mount(self, name, d):
        h = self.h
        h.Gclose(h.Gcreate2(parent := h.create_file("other.h5"), "point", 0, 0, 0))
        h.Fmount(parent, "point", self.file, 0)
        self.check(handle := h.Dopen2(parent, f"point/{name}", 0), d)
        h.Dclose(handle)
        h.Funmount(parent, "point")
        h.Fclose(parent)

    def fork(self, name, d):
        """The child looks at the dataset in some way, and then writes a file of its own."""
        look = self.rng.choice([self.read, self.forwarded_read, self.direct_read, self.inspect])
        self.heal(name, d), self.handle(name)
        if (child := os.fork()) == 0:
            try:
                look(name, d)
                own = self.h.create(self.h.create_file("child.h5"), "x", d.values.shape, d.values.shape, d.dtype)
                self.h.write(own, d.values)
                self.h.Fflush(own, 0)
                self.check(own, d)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0

    def nest(self, *_):
        """Acts from a callback: that of an iteration over our file, or of a conversion in a read of another."""
        h, outcomes, iterates = self.h, [], self.rng.random() < 0.5
        # HDF5 cannot flush a file in the middle of an iteration over it.
        others = () if iterates else (self.flush, self.second_file)

        @ctypes.CFUNCTYPE(ctypes.c_int)
        def callback():
            try:
                outcomes.append(self.act_a_little(self.resize, self.open_handle, *others))
            except Exception as error:
                outcomes.append(error)
            return 1

        if iterates:
            (h.Literate2 if hasattr(h.lib, "H5Literate2") else h.Literate)(self.file, 0, 0, None, callback, None)
        else:
            h.write(outer := h.create(file := h.create_file("outer.h5"), "x", (2,), (1,)), np.array([1, 999], "i4"))
            assert h.read(outer, "i1", transfer=h.list("DATASET_XFER", type_conv_cb=(callback, None)))[0] == 1
            h.Dclose(outer), h.Fclose(file)
        if outcomes != [None]:
            raise outcomes[0]

    def nearly_fill_disk(self, *_):
        if not self.large:
            limit_file_size(os.path.getsize(self.path) + 1_000_000)
            self.act_a_little(self.flush)
            limit_file_size()

    def fill_disk(self, name, d):
        """Makes a call with little or no room, and again once there is room."""
        is_forwarded = d.forwarded or d.viewed or d.shrunk or (d.max == d.chunks and not d.born_whole)
        # HDF5 itself does not recover from failing to store its cache, or to allocate a whole dataset.
        if is_forwarded or d.allocates_late or not self.masks:
            return
        for other in filter(Dataset.may_be_in_hdf5s_cache, self.datasets.values()):
            self.close_all(other)
        ids, buffer, after = self.part(name, d, True)
        write, query = (self.h.Dwrite, *ids, 0, buffer), (self.h.Dget_num_chunks, ids[0], ALL, dims(0))
        limit_file_size(os.path.getsize(self.path) + self.rng.choice([0, 0, d.values.nbytes // 2]))
        errors = attempt(*write), attempt(*query) if self.rng.random() < 0.5 else []
        limit_file_size()
        assert all("File too large" in str(stack) for stack in errors if stack), errors
        if errors[0]:
            self.h.Dwrite(*write[1:])
        after()

    def use_up_memory(self, name, d):
        if self.large or not self.memory_limits:
            return
        for other in self.datasets.items():
            if other[1].values.size:
                self.heal(*other)
            other[1].forwarded += 4
        limit_memory(self.rng.choice([24, 40]) << 20)
        # The connector looks at its limits once in so many calls.
        self.act([self.read] * 16), self.act_a_little(self.flush)
        limit_memory()
        for _ in range(16):
            self.check(self.handle(name), d)


def play(library, seeds, masks=True, memory_limits=True):
    """Returns what each file should hold, and a digest of its bytes."""
    h, files = Hdf5(library, plugins=True), {}
    for seed in seeds:
        game = Play(h, seed, masks, memory_limits)
        try:
            expected = game.run()
        except Exception as error:
            error.add_note(f"seed {seed}: {', '.join(game.trace)}")
            raise
        assert h.Fget_obj_count(0x1F, 7) == 0
        files[game.path] = expected, hashlib.sha1(Path(game.path).read_bytes()).hexdigest()
    return files


def verify(library, files):
    """Returns the datasets that do not hold what they should."""
    h, wrong = Hdf5(library, plugins=True), []
    for path, (expected, _) in files.items():
        file = h.Fopen(path, READ_ONLY, 0)
        for name, (dtype, values) in expected.items():
            if h.read(dataset := h.Dopen2(file, name, 0), dtype).tobytes() != values:
                wrong.append((path, name))
            h.Dclose(dataset)
        h.Fclose(file)
    return wrong
