# For rattler-build and conda-forge. It builds this checkout; a feedstock names a release's source distribution instead.
context:
  version: 0.2.0

package:
  name: h5jet
  version: ${{ version }}

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script: python -m pip install . --no-deps --no-build-isolation
  python:
    # Nothing is linked to Python, so one build serves every version.
    version_independent: true

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
    - ${{ compiler("rust") }}
    - rust >=1.95
  host:
    - python >=3.9
    - hatchling >=1.27
    - pip
  run:
    - python >=3.9

tests:
  - files:
      source: [examples/job.py, examples/plain.py]
    requirements:
      run: [h5py]
    script:
      - h5jet doctor python
      - h5jet run --report -- python examples/plain.py 2>&1 | grep 'temperature.*direct'
      - python examples/job.py | grep 'counts.*direct'

about:
  summary: Makes unmodified HDF5 programs compress and decompress on every core
  license: MIT
  license_file: [LICENSE, NOTICES]
