# conda-forge supplies these from its own pinning. They are here for builds outside it.
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
