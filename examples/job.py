"""Switches h5jet on from inside a script, writes a compressed dataset, and shows the report.

python examples/job.py
"""

import h5jet
import h5py
import numpy as np

h5jet.enable(memory="512M")

frames = np.random.default_rng(0).poisson(3, (32, 512, 512)).astype("u2")
with h5py.File("frames.h5", "w") as file:
    file.create_dataset("counts", data=frames, chunks=(1, 512, 512), compression="gzip", shuffle=True)

print(h5jet.report())
