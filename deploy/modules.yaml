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
      projections:
        # Two builds on different UCXs would otherwise differ only by hash.
        py-ucx-py: "{name}/{version}-ucx{^ucx.version}"
        all: "{name}/{version}"
    lmod:
      # Everything goes into Core/. A site that has a hierarchy keeps its own two lines.
      core_compilers: [gcc]
      core_specs: ["@:"]
      all:
        autoload: run
      projections:
        py-ucx-py: "{name}/{version}-ucx{^ucx.version}"
        all: "{name}/{version}"
