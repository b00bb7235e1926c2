# Tcl modules, which both Environment Modules and Lmod read, and Lua ones for an Lmod hierarchy.
modules:
  default:
    # Add lmod, or run `spack module lmod refresh`, for the Lua ones.
    enable: [tcl]
    # Otherwise externals and builds land in different directories, and autoloading fails.
    arch_folder: false
    tcl:
      all:
        # A module sets only its own PYTHONPATH. UCX needs no module: the RPATH finds it.
        autoload: run
      py-ucx-py:
        # Lmod swaps by itself. Environment Modules would load two at once.
        conflict: [py-ucx-py]
        suffixes: &extras {+dashboard: dashboard, +dataframe: dataframe}
      py-ucxx:
        conflict: [py-ucxx]
        suffixes: *extras
      # Builds would otherwise differ only by hash. The first line that fits is taken.
      # The variants stand ahead of "ucx" and sort below it, so the plain build stays the default.
      projections: &names
        py-ucx-py+cuda+dask+shm: "{name}/{version}-cuda-dask-shm-ucx{^ucx.version}"
        py-ucx-py+cuda+dask: "{name}/{version}-cuda-dask-ucx{^ucx.version}"
        py-ucx-py+cuda+shm: "{name}/{version}-cuda-shm-ucx{^ucx.version}"
        py-ucx-py+dask+shm: "{name}/{version}-dask-shm-ucx{^ucx.version}"
        py-ucx-py+cuda: "{name}/{version}-cuda-ucx{^ucx.version}"
        py-ucx-py+dask: "{name}/{version}-dask-ucx{^ucx.version}"
        py-ucx-py+shm: "{name}/{version}-shm-ucx{^ucx.version}"
        py-ucx-py: "{name}/{version}-ucx{^ucx.version}"
        py-ucxx+cuda+dask+shm: "{name}/{version}-cuda-dask-shm-ucx{^ucx.version}"
        py-ucxx+cuda+dask: "{name}/{version}-cuda-dask-ucx{^ucx.version}"
        py-ucxx+cuda+shm: "{name}/{version}-cuda-shm-ucx{^ucx.version}"
        py-ucxx+dask+shm: "{name}/{version}-dask-shm-ucx{^ucx.version}"
        py-ucxx+cuda: "{name}/{version}-cuda-ucx{^ucx.version}"
        py-ucxx+dask: "{name}/{version}-dask-ucx{^ucx.version}"
        py-ucxx+shm: "{name}/{version}-shm-ucx{^ucx.version}"
        py-ucxx: "{name}/{version}-ucx{^ucx.version}"
        all: "{name}/{version}"
    lmod:
      # Everything goes into Core/. A site that has a hierarchy keeps its own two lines.
      core_compilers: [gcc]
      core_specs: ["@:"]
      all:
        autoload: run
      py-ucx-py: {suffixes: *extras}
      py-ucxx: {suffixes: *extras}
      projections: *names
