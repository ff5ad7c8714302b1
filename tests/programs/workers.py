"""workers.py HOW: writes a file, and has two workers each write one and read the first, which they leave open."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import h5py
import numpy as np

left_open = []


def write(name):
    with h5py.File(name, "w") as f:
        f.create_dataset("x", data=np.arange(1 << 18), chunks=(1 << 15,), shuffle=True, compression="gzip")


def work(number):
    write(f"{number}.h5")
    left_open.append(h5py.File("first.h5"))
    left_open[-1]["x"].astype("f2")[:5]
    return os.getpid()


if __name__ == "__main__":
    how = sys.argv[1]
    write("first.h5")
    if how == "executor":
        with ProcessPoolExecutor(2) as executor:
            workers = list(executor.map(work, range(4)))
    elif how == "dask":
        import dask

        workers = dask.compute(*map(dask.delayed(work), range(4)), scheduler="processes", num_workers=2)
    elif how == "distributed":
        from distributed import Client

        with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
            workers = client.gather(client.map(work, range(4)))
    else:
        # The end of this block terminates the workers by SIGTERM.
        with multiprocessing.get_context(how).Pool(2) as pool:
            workers = pool.map(work, range(4))
    print(len(set(workers)))
