# Dask on UCXX. It uses the UCX that your configuration declares, or else builds one.
spack:
  include: [../modules.yaml, ../reuse.yaml]
  # Add +cuda for GPU buffers. Without dask.dataframe, Spack builds neither pandas nor Arrow.
  specs: [py-ucxx+rdma+dask ^py-dask~dataframe]
  view: false
  concretizer:
    unify: true
