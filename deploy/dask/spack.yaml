# Dask on UCXX. It uses the UCX that your configuration declares, or else builds one.
spack:
  include: [../modules.yaml, ../reuse.yaml]
  # Add +cuda for GPU buffers, +dataframe for dask.dataframe, or +dashboard.
  specs: [py-ucxx+dask]
  view: false
  concretizer:
    unify: true
