# The compiled stack. FEniCSx is not on PyPI; `make` adds Shoal and the rest with pip.
name: shoal
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - fenics-dolfinx=0.11
  - mpich
  - mpi4py
  - pytorch-cpu
  - numba
  - numpy
  - scipy
  - pandas
  - matplotlib-base
  - prometheus
  # The simulator of examples/circuit.
  - ngspice-exe
  # The S3 server that stores are tested against.
  - seaweedfs
