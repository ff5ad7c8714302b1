"""FZ and ZFP on an OpenCL device: the first, or the one that TEST_DEVICE names. The CPU and H5Z-ZFP are the oracles."""

import ctypes
import functools
import os
import re
import shutil
import struct
import subprocess
import zlib

import h5py
import numpy as np
import pytest
from hdf5plugin import Zfp
from support import PLUGINS, ROOT, TESTS
from test_fz import FILL, FZ, PLUGIN_ALONE, SENTINEL, field, words
from test_lossy_rules import marked_variables, write_marked

# Compiled kernels are shared between the tests, and kept out of the user's own cache.
DEVICE = {"device": os.environ.get("TEST_DEVICE", "opencl:0"), "XDG_CACHE_HOME": ROOT / "target/tools/kernels"}
# So many chunks are sure to be offered to the device, and to nobody else.
SEATS = 16
COMMAND = ROOT / "target/release/h5jet"


@pytest.fixture(scope="session", autouse=True)
def opencl():
    listed = subprocess.run([COMMAND, "doctor"], capture_output=True, text=True).stdout
    if "device opencl:0" not in listed:
        pytest.skip("no OpenCL device: install a loader and a driver, such as ocl-icd-libopencl1 and pocl-opencl-icd")


def fz(bound, zstd=0):
    return {"compression": FZ, "compression_opts": words(bound, zstd, SENTINEL), "fillvalue": FILL}


def smooth(shape, dtype):
    values = np.random.default_rng(0).normal(size=shape).cumsum(-1) * np.logspace(-6, 6, shape[-1])
    values.reshape(-1)[values.size // 4 : values.size // 2] = 0
    return values.astype(dtype)


def fz_cases(dtype):
    random = np.random.default_rng(1)
    shapes = [((20_001,), (9000,)), ((150, 203), (70, 101)), ((9, 37, 50), (5, 33, 50)), ((900, 9, 3), (700, 9, 3))]
    for (shape, chunks), bound, zstd in zip(shapes * 2, [0.01] * 4 + [2e-5] * 4, [0, 1, 0] * 3, strict=False):
        yield field(shape, dtype), chunks, fz(bound, zstd)
    # Each is best predicted along other axes.
    for agreeing in np.ndindex(2, 2, 2):
        noise = random.normal(size=[1 if agrees else n for agrees, n in zip(agreeing, (40, 30, 20), strict=True)])
        yield np.broadcast_to(noise, (40, 30, 20)).astype(dtype), (40, 30, 20), fz(1e-3)
    patterns = np.frombuffer(random.bytes(80_000), dtype)
    yield np.where(random.random(len(patterns)) < 0.2, patterns, 1), (5000,), fz(0.5)
    yield np.repeat(np.array([np.nan, 1, FILL, np.inf, 0], dtype), [7000, 1, 5000, 3, 9000]), (21_004,), fz(0.5)


def zfp_cases(dtype, rank):
    shapes = {1: [(4001,), (1502,), (7,)], 2: [(41, 54), (23, 1, 205), (2, 3)], 3: [(9, 30, 43), (18, 7, 5), (2, 3, 5)]}
    modes = [{"rate": 7.3}, {"rate": 40}, {"rate": 1}, {"precision": 13}, {"precision": 64}, {"accuracy": 0.003}]
    modes += [{"accuracy": 1e-20}, {"minbits": 30, "maxbits": 150, "maxprec": 20, "minexp": -9}]
    for chunks in shapes[rank]:
        values = smooth((2 * chunks[0] + 1, *chunks[1:]), dtype)
        yield from ((values, chunks, dict(Zfp(**mode))) for mode in modes)


def write(path, cases, *arguments):
    """Each dataset is flushed, so that the next finds every seat free."""
    with h5py.File(path, "w") as file:
        for number, (values, chunks, options) in enumerate(globals()[cases](*arguments)):
            file.create_dataset(f"{number:02}", data=values, chunks=chunks, **options)
            file.flush()


def contents(path):
    with h5py.File(path) as file:
        chunks = lambda x: [x.id.read_direct_chunk(tuple(s.start for s in place)) for place in x.iter_chunks()]  # noqa: E731
        return {name: (x[...].tobytes(), chunks(x)) for name, x in file.items() if x.id.get_storage_size()}


def compare(run, *cases):
    """Returns how many chunks of each dataset there are, and how many the device encoded and decoded."""
    run(write, "stock.h5", *cases, **PLUGIN_ALONE)
    expected = run(contents, "stock.h5", **PLUGIN_ALONE).value
    wrote, read = run(write, "x.h5", *cases, **DEVICE), run(contents, "x.h5", **DEVICE)
    assert (wrote.stderr + read.stderr).count("h5jet") == 0
    assert [name for name in expected if read.value[name] != expected[name]] == []
    on_device = [[outcome.row(f"/{name}")["chunks_on_device"] for name in expected] for outcome in (wrote, read)]
    return [len(chunks) for _, chunks in expected.values()], *on_device


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_fz_chunks_and_values_are_the_cpus(run, dtype):
    chunks, encoded, decoded = compare(run, "fz_cases", dtype)
    assert max(chunks) <= SEATS and encoded == decoded == chunks


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_zfp_chunks_and_values_are_those_of_h5z_zfp(run, dtype, rank):
    chunks, encoded, decoded = compare(run, "zfp_cases", dtype, rank)
    assert encoded == chunks
    assert decoded == [count * (number % 8 < 3) for number, count in enumerate(chunks)]


def test_a_lossy_rules_marks_give_the_cpus_bytes(run):
    def stored(**settings):
        outcome = run(write_marked, list(marked_variables()), "before", compress="/*=fz:abs=0.01", **settings)
        return outcome.total("chunks_on_device"), run(contents, "x.nc", **PLUGIN_ALONE).value

    (_, expected), (on_device, found) = stored(), stored(**DEVICE)
    assert on_device > 0 and found == expected


def declined_cases():
    values = smooth((3, 8, 8), "f4") + 1
    values[0, 0, 0], values[1, 7, 7] = np.nan, np.inf
    yield values, (1, 8, 8), dict(Zfp(rate=8))
    yield values, (1, 8, 8), dict(Zfp(reversible=True))
    yield np.arange(64, dtype="i4"), (64,), dict(Zfp(rate=8))
    yield smooth((4, 4, 4, 4), "f4"), (4, 4, 4, 4), dict(Zfp(rate=8))
    yield field((500,), ">f4"), (500,), fz(0.1)
    yield np.random.default_rng(0).random(500, "f4"), (500,), fz(1e-30)


def test_what_the_kernels_do_not_cover_is_done_by_the_cpu_in_silence(run):
    assert compare(run, "declined_cases")[1] == [1, 0, 0, 0, 0, 0]


def test_tiny_zfp_blocks_are_left_to_the_cpu_which_keeps_them(run):
    def tiny():
        with h5py.File("x.h5", "w") as file:
            values = np.float32([[1e-33] * 64, [1.0] * 64])
            file.create_dataset("x", data=values, chunks=(1, 64), **Zfp(rate=16))
        with h5py.File("x.h5") as file:
            return file["x"].id.read_direct_chunk((0, 0))

    outcome = run(tiny, **DEVICE)
    assert outcome.row()["chunks_on_device"] == 1 and outcome.value == run(tiny).value


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_damage_behind_a_right_checksum_gives_the_cpus_verdict(run, dtype):
    def prepare(dtype):
        random = np.random.default_rng(2)
        with h5py.File("x.h5", "w") as file:
            for name, options in [("fz", fz(0.3)), ("zfp", Zfp(rate=5))]:
                x = file.create_dataset(name, (200, 50, 50), dtype, chunks=(1, 50, 50), **options)
                x[0] = field((50, 50), dtype) if name == "fz" else smooth((50, 50), dtype)
                sound, found = x.id.read_direct_chunk((0, 0, 0))[1], x.id.get_create_plist().get_filter(0)[2]
                for i in range(1, len(x)):
                    chunk = bytearray(sound[: random.integers(6, len(sound))] if i % 10 == 0 else sound)
                    chunk[random.integers(5, len(chunk))] ^= 1 << random.integers(8)
                    if name == "fz":
                        prefix = struct.pack("<6I", *(found[word] for word in (0, 1, 6, 9, 10, 11)))
                        chunk[:4] = struct.pack("<I", zlib.crc32(prefix + chunk[4:]))
                    x.id.write_direct_chunk((i, 0, 0), bytes(chunk))

    def verdicts():
        def attempt(x, i):
            try:
                return x[i].tobytes()
            except OSError:
                return None

        with h5py.File("x.h5") as file:
            return [attempt(x, i) for x in file.values() for i in np.random.default_rng(0).permutation(len(x))]

    run(prepare, dtype, **PLUGIN_ALONE)
    outcome, expected = run(verdicts, **DEVICE), run(verdicts).value
    assert outcome.value == expected and 30 < expected.count(None) < 300 and "h5jet" not in outcome.stderr
    assert min(outcome.row(name)["chunks_on_device"] for name in ("/fz", "/zfp")) > 30


def frames(path, how="whole", shim=None):
    """Sixty chunks of 1 MiB, and then the values as they are read back."""
    values = np.resize(field((7, 512, 512)), (60, 512, 512))
    file = h5py.File(path, "w")
    x = file.create_dataset("x", values.shape, "f4", chunks=(1, 512, 512), **fz(0.01))
    if how == "whole":
        x[...] = values
    for i in range(60 * (how != "whole")):
        x[i] = values[i]
        if i == 20 and shim:
            file.flush()
            ctypes.c_int.in_dll(ctypes.CDLL(shim), "broken").value = 1
        if i == 20 and how == "fork":
            if (child := os.fork()) == 0:
                frames(f"child-{path}")
                ctypes.CDLL(None).exit(0)
            assert os.waitpid(child, 0)[1] == 0
    if how == "exit":
        ctypes.CDLL(None).exit(0)
    back = x[...].tobytes()
    file.close()
    return zlib.crc32(back)


def digest(path):
    values, chunks = contents(path)["x"]
    return zlib.crc32(values), *(zlib.crc32(chunk) for _, chunk in chunks)


@pytest.fixture
def as_on_the_cpu(run):
    """Checks the files that `frames` wrote, and gives what it should return."""
    values = run(frames, "cpu.h5").value

    def check(*paths):
        found = [run(digest, path, **PLUGIN_ALONE).value for path in ("cpu.h5", *paths)]
        assert len(set(found)) == 1
        return values

    return check


@pytest.mark.parametrize("how, threads, memory", [("whole", 3, "1G"), ("loop", 1, "256M"), ("whole", 2, "4M")])
def test_chunks_go_in_batches_beside_the_cpu_workers(run, as_on_the_cpu, how, threads, memory):
    outcome = run(frames, "x.h5", how, threads=threads, memory=memory, **DEVICE)
    assert outcome.value == as_on_the_cpu("x.h5") and outcome.stderr == ""
    done, device = outcome.row()["chunks_on_device"], outcome.report["device"]
    assert done >= SEATS and device["raw_bytes"] == done << 20 and device["kernel_seconds"] > 0
    assert memory != "1G" or device["batches"] < done < 120


def test_an_exit_with_chunks_on_the_device_loses_nothing(run, as_on_the_cpu):
    outcome = run(frames, "x.h5", "exit", **DEVICE)
    assert outcome.row()["chunks_on_device"] > 0 and outcome.stderr == ""
    as_on_the_cpu("x.h5")


def test_a_forked_child_says_so_and_uses_the_cpu_while_its_parent_goes_on(run, as_on_the_cpu):
    outcome = run(frames, "x.h5", "fork", timeout=120, **DEVICE)
    assert re.fullmatch(r"h5jet: H5JET_DEVICE: this process was forked .* The CPU does the work\n", outcome.stderr)
    assert outcome.value == as_on_the_cpu("x.h5", "child-x.h5") and outcome.row()["chunks_on_device"] > 21


@pytest.fixture
def shim(tmp_path):
    """An offline pack brings it built."""
    if built := os.environ.get("TEST_FAULTY_OPENCL"):
        return built
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    command = ["cc", "-shared", "-fPIC", TESTS / "programs/faulty_opencl.c", "-o", tmp_path / "faulty.so"]
    subprocess.run([*command, "-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-ldl"], check=True)
    return str(tmp_path / "faulty.so")


@pytest.mark.parametrize(
    "fault, cause",
    [
        ("loader", "libOpenCL.so.1 is not found|no OpenCL driver"),
        ("driver", "no OpenCL driver has a device"),
        ("number", "there is no OpenCL device 99"),
        ("doubles", "has no doubles"),
        ("wrong", "failed a known-answer test"),
        ("fused", "failed a known-answer test"),
        ("memory", "CL_MEM_OBJECT_ALLOCATION_FAILURE"),
        ("launch", "CL_OUT_OF_RESOURCES"),
        ("read", "CL_OUT_OF_RESOURCES"),
    ],
)
def test_a_failure_gets_one_line_and_the_cpu_does_the_work(run, as_on_the_cpu, shim, tmp_path, fault, cause):
    (tmp_path / "libOpenCL.so.1").touch()
    settings = {
        "loader": {"LD_LIBRARY_PATH": tmp_path},
        "driver": {"OCL_ICD_VENDORS": tmp_path, "OCL_ICD_FILENAMES": ""},
        "number": {"device": "opencl:99"},
        "fused": {"OPENCL_DYLIB_PATH": shim, "FAULT": fault, "XDG_CACHE_HOME": tmp_path},
    }.get(fault, {"OPENCL_DYLIB_PATH": shim, "FAULT": fault})
    late = fault in ("launch", "read")
    outcome = run(frames, "x.h5", "loop", shim if late else None, **DEVICE | settings)
    assert re.fullmatch(rf"h5jet: H5JET_DEVICE: .*({cause}).* The CPU does the work\n", outcome.stderr)
    assert outcome.value == as_on_the_cpu("x.h5")
    assert 0 < outcome.row()["chunks_on_device"] <= 21 if late else outcome.row()["chunks_on_device"] == 0


def test_device_memory_is_bounded_by_the_batch(run, shim):
    def job(shim):
        with h5py.File("x.h5", "w") as file:
            for name, options in [("zfp", Zfp(rate=31)), ("x", fz(0.1))]:
                file.create_dataset(name, data=smooth((1 << 21,), "f4") / 1e4, chunks=(1 << 21,), **options)
                file.flush()
        with h5py.File("x.h5") as file:
            file["x"][...]
        return ctypes.c_long.in_dll(ctypes.CDLL(shim), "peak_bytes").value

    outcome = run(job, shim, OPENCL_DYLIB_PATH=shim, FAULT="", **DEVICE)
    assert outcome.total("chunks_on_device") == 3 and 3 * (8 << 20) < outcome.value < 3.3 * (8 << 20)


def test_compiled_kernels_are_cached_and_a_damaged_cache_is_not_used(run, shim, tmp_path):
    def job():
        with h5py.File("x.h5", "w") as file:
            file.create_dataset("x", data=np.arange(99.0), chunks=(99,), **Zfp(rate=9))

    settings = DEVICE | {
        "OPENCL_DYLIB_PATH": shim,
        "XDG_CACHE_HOME": tmp_path,
        "POCL_CACHE_DIR": DEVICE["XDG_CACHE_HOME"] / "pocl",
    }
    assert [run(job, **settings, FAULT=fault).row()["chunks_on_device"] for fault in ("compile", "", "compile")] == [
        0,
        1,
        1,
    ]
    (cached,) = (tmp_path / "h5jet").iterdir()
    cached.write_bytes(cached.read_bytes()[:-9])
    assert [run(job, **settings, FAULT=fault).row()["chunks_on_device"] for fault in ("compile", "")] == [0, 1]


@pytest.mark.parametrize("settings, options", [({}, fz(0.1)), (DEVICE, {"compression": "gzip"})])
def test_no_gpu_library_is_opened_unless_it_is_asked_for_and_needed(run, settings, options):
    def job(options):
        with h5py.File("x.h5", "w") as file, open("/proc/self/maps") as maps:
            file.create_dataset("x", data=field((99, 99)), **options)
            file.flush()
            return maps.read()

    outcome = run(job, options, **settings)
    outcome.assert_accelerated()
    assert str(PLUGINS.parent) in outcome.value and not re.search("OpenCL|pocl|libcuda", outcome.value)


def test_doctor_lists_the_devices_and_tests_the_chosen_one(run):
    h5jet = functools.partial(run.plain, COMMAND)
    assert re.search(r"ok +device opencl:0: \S", h5jet("doctor", status=None).stdout)
    assert re.search("ok +H5JET_DEVICE: .* gives the CPU's bytes", h5jet("doctor", status=None, **DEVICE).stdout)
    assert "PROBLEM  H5JET_DEVICE: there is no" in h5jet("doctor", status=1, device="opencl:99").stdout
