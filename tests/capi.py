"""HDF5's C API through ctypes, so that one test can run on every build."""

import ctypes
import importlib.util
import re
from pathlib import Path

import numpy as np

ALL, BLOCK, UNLIMITED = 0, 1, 2**64 - 1
READ_ONLY, READ_WRITE, TRUNCATE = 0, 1, 2
SET, OR = 0, 1
DEFLATE, SHUFFLE, FLETCHER32, SCALEOFFSET, LZ4, ZSTD = 1, 2, 3, 6, 32004, 32015
BZIP2, BLOSC, BITSHUFFLE = 307, 32001, 32008
GZIP = ((SHUFFLE,), (DEFLATE, 4))

WIDE = re.compile(
    r"H5[ADFGOPST](create\w*|(re)?open\w*)|H5[PST]copy|H5Dget_(space|type|\w+_plist|storage_size)"
    r"|H5Fget_(file_image|obj_count)|H5Eget_num|H5VL(register|get)_connector\w+|H5Tarray_create2|H5Tvlen_create"
)
WALKER = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.POINTER(ctypes.c_char_p * 7), ctypes.c_void_p)
# Says to fail, as HDF5 does without a callback.
FILTER_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)


class H5Error(Exception):
    """Holds the descriptions on the error stack, innermost first."""


def dims(*values):
    return np.array(values, "u8")


def argument(value):
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, float):
        return ctypes.c_double(value)
    return ctypes.c_int64(int(value)) if isinstance(value, int | np.integer) else value


class Hdf5:
    """`h.Dclose(id)` calls H5Dclose, and raises if it fails. `h["T_C_S1"]` is H5T_C_S1."""

    def __init__(self, path, plugins=False):
        self.lib = ctypes.CDLL(path)
        self.open()
        self.Eset_auto2(0, None, None)
        self.is_old = not hasattr(self.lib, "H5Dread_multi")
        folder = Path(importlib.util.find_spec("hdf5plugin").origin).parent / "plugins"
        for name in ("lz4", "zstd", "bzip2", "blosc", "bshuf") if plugins else ():
            plugin = ctypes.CDLL(str(folder / f"libh5{name}.so"))
            if hasattr(plugin, "init_filter"):
                plugin.init_filter(path.encode())
            plugin.H5PLget_plugin_info.restype = ctypes.c_void_p
            self.Zregister(plugin.H5PLget_plugin_info())

    def __getattr__(self, name):
        function = getattr(self.lib, f"H5{name}")
        function.restype = ctypes.c_int64 if WIDE.fullmatch(f"H5{name}") else ctypes.c_int

        def call(*arguments):
            if (result := function(*map(argument, arguments))) < 0:
                raise H5Error(self.errors())
            return result

        setattr(self, name, call)
        return call

    def __getitem__(self, name):
        return ctypes.c_int64.in_dll(self.lib, f"H5{name}_g").value

    def errors(self):
        found = []
        walker = WALKER(lambda _, record, __: found.append(record.contents[6].decode(errors="replace")) or 0)
        self.lib.H5Ewalk2(ctypes.c_int64(0), 0, walker, None)
        return found

    def list(self, kind, **settings):
        """A property list; each keyword is an H5Pset function and its arguments."""
        made = self.Pcreate(self[f"P_CLS_{kind}_ID"])
        for name, values in settings.items():
            getattr(self, f"Pset_{name}")(made, *values)
        return made

    def forwarding(self):
        """A transfer list that changes nothing, but that the connector leaves to HDF5."""
        return self.list("DATASET_XFER", filter_callback=(FILTER_CALLBACK, None))

    def type(self, dtype):
        dtype = np.dtype(dtype)
        if dtype.names:
            made = self.Tcreate(6, dtype.itemsize)
            for name, (member, offset) in dtype.fields.items():
                self.Tinsert(made, name, offset, self.type(member))
            return made
        if dtype.kind == "S":
            self.Tset_size(made := self.Tcopy(self["T_C_S1"]), dtype.itemsize)
            return made
        family = {"i": "STD_I", "u": "STD_U", "f": "IEEE_F"}[dtype.kind]
        return self[f"T_{family}{dtype.itemsize * 8}{'BE' if dtype.byteorder == '>' else 'LE'}"]

    def space(self, shape, maxshape=None):
        return self.Screate_simple(len(shape), dims(*shape), maxshape and dims(*maxshape))

    def block(self, shape):
        """The dataspace of a dense buffer."""
        return self.space(shape) if self.is_old else BLOCK

    def slab(self, shape, start, count):
        self.Sselect_hyperslab(space := self.space(shape), SET, dims(*start), None, dims(*count), None)
        return space

    def create_file(self, path, **access):
        creation = self.list("FILE_CREATE", obj_track_times=(0,))
        return self.Fcreate(path, TRUNCATE, creation, self.list("FILE_ACCESS", **access))

    def create(self, file, name, shape, chunks, dtype="i4", filters=GZIP, maxshape=None, access=0, **settings):
        creation = self.list("DATASET_CREATE", chunk=(len(chunks), dims(*chunks)), obj_track_times=(0,), **settings)
        for number, *values in filters:
            self.Pset_filter(creation, number, int(number != FLETCHER32), len(values), np.array(values, "u4"))
        return self.Dcreate2(file, name, self.type(dtype), self.space(shape, maxshape), 0, creation, access)

    def shape(self, dataset):
        space, found = self.Dget_space(dataset), np.zeros(32, "u8")
        rank = self.Sget_simple_extent_dims(space, found, None)
        self.Sclose(space)
        return tuple(map(int, found[:rank]))

    def write(self, dataset, values, start=None, transfer=0):
        values = np.ascontiguousarray(values)
        where = ALL if start is None else self.slab(self.shape(dataset), start, values.shape)
        self.Dwrite(dataset, self.type(values.dtype), self.block(values.shape), where, transfer, values)

    def read(self, dataset, dtype="i4", start=None, count=None, transfer=0):
        values = np.zeros(count or self.shape(dataset), dtype)
        where = ALL if start is None else self.slab(self.shape(dataset), start, count)
        self.Dread(dataset, self.type(dtype), self.block(values.shape), where, transfer, values)
        return values

    def write_chunk(self, dataset, origin, stored, mask=0):
        self.Dwrite_chunk(dataset, 0, mask, dims(*origin), len(stored), stored)

    def read_chunk(self, dataset, origin):
        """The mask and the stored bytes."""
        size, mask = dims(0), np.zeros(1, "u4")
        self.Dget_chunk_storage_size(dataset, dims(*origin), size)
        stored = np.zeros(size[0] or 1 << 20, "u1")
        read = self.Dread_chunk2 if hasattr(self.lib, "H5Dread_chunk2") else self.Dread_chunk
        read(dataset, 0, dims(*origin), mask, stored, dims(len(stored)))
        return int(mask[0]), stored.tobytes()


def attempt(call, *arguments, **options):
    """The error stack of a call; empty if it succeeded."""
    try:
        call(*arguments, **options)
    except H5Error as error:
        return error.args[0] or ["no description"]
    return []


def contents(library, path, name="x", dtype="i4"):
    h = Hdf5(library, plugins=True)
    return h.read(h.Dopen2(h.Fopen(path, READ_ONLY, 0), name, 0), dtype).tolist()
