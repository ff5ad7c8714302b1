"""For Spack 1.0 and later. A maintainer adds `homepage`, `url` and the version's `sha256` once a release is public."""

import os

from spack.package import EnvironmentModifications, Executable, Prefix, Spec, depends_on, license, requires, version
from spack_repo.builtin.build_systems.generic import Package


class H5jet(Package):
    """An HDF5 VOL connector that makes unmodified programs compress and decompress on every core."""

    license("MIT")
    version("0.2.0")

    requires("platform=linux")
    requires("target=x86_64:", "target=aarch64:", policy="one_of")

    # h5jet links to no HDF5. It uses the one that each program has loaded.
    depends_on("c", type="build")
    depends_on("rust@1.95:", type="build")

    sanity_check_is_file = ["bin/h5jet", "lib/h5jet/libh5jet_preload.so", "lib/hdf5/plugin/libh5jet_vol.so"]

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        env.set("CARGO_HOME", os.path.join(self.stage.path, "cargo"))

    def install(self, spec: Spec, prefix: Prefix) -> None:
        Executable("scripts/install.sh")("--prefix", prefix)

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.prepend_path("PYTHONPATH", self.prefix.share.h5jet.python)
