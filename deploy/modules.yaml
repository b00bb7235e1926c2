# Tcl module files, which both Lmod and Environment Modules read.
modules:
  default:
    enable: [tcl]
    # Otherwise externals and builds land in different directories, and autoloading fails.
    arch_folder: false
    tcl:
      all:
        # A module sets only its own PYTHONPATH. UCX needs no module: the RPATH finds it.
        autoload: run
      projections:
        # Two builds on different UCXs would otherwise differ only by hash.
        py-ucx-py: "{name}/{version}-ucx{^ucx.version}"
        all: "{name}/{version}"
