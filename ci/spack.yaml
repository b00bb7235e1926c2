# The support matrix, and its only copy. `ci/matrix.py` runs it, and so does `spack ci generate`.
spack:
  definitions:
  # One release of each era, within which the bounds and the edits hardly differ.
  - releases:
    - py-ucx-py@0.16.0
    - py-ucx-py@0.22.0
    - py-ucx-py@0.27.0
    - py-ucx-py@0.30.0
    - py-ucx-py@0.38.0
    - py-ucx-py@0.44.0
  - variants:
    - +rdma+thread_multiple~cuda~shm
    - ~rdma~thread_multiple~cuda~shm
    - +rdma+thread_multiple+cuda~shm
    - +rdma+thread_multiple~cuda+shm
  # An open range gets the newest that Spack has and the release allows, with no edit here.
  - ucxs: [^ucx@1.9.0, ^ucx@1.11.1, ^ucx@1.15.0, ^ucx@1.18.0, "^ucx@1.17:"]
  - pythons: [^python@3.10, "^python@3.11:"]
  - ucxx_releases: [py-ucxx@0.51.1 ^ucx@1.18.0, "py-ucxx@0.52.0 ^ucx@1.19:"]
  - ucxx_variants:
    - +rdma~cuda~dask~shm
    - ~rdma~cuda~dask~shm
    - +rdma+cuda~dask~shm
    - +rdma~cuda~dask+shm
    - +rdma~cuda+dask~shm
    - +rdma+cuda+dask~shm

  specs:
  - matrix: [[$releases], [$variants], [$ucxs], [$pythons]]
    exclude:
    # Impossible.
    - "@0.25: ^ucx@:1.10"
    - "@0.40: ^ucx@:1.14"
    - "@:0.43 +shm"
    - "+shm ^ucx@:1.17"
    # Possible, but neither the oldest UCX of the cell nor the newest.
    - "@:0.24 ^ucx@1.11.1"
    - "@:0.39 ^ucx@1.15.0"
    - "~shm ^ucx@1.18.0"
  - matrix: [[$ucxx_releases], [$ucxx_variants], ["^python@3.11:"]]

  include: [../deploy/build-cache.yaml]
  view: false
  concretizer:
    unify: false
    # With reuse, a cached build would stand in for a recipe that has changed.
    reuse: false

  ci:
    target: gitlab
    pipeline-gen:
    - any-job:
        before_script:
        - . "$SPACK_ROOT/share/spack/setup-env.sh"
    - build-job:
        tags: [spack]
        "script:":
        - cd {env_dir}
        - spack env activate --without-view .
        # Tested first, since `ci rebuild` pushes whatever builds, and a retry then passes.
        - >-
          if [ "$SPACK_JOB_SPEC_PKG_NAME" = py-ucx-py ] ||
          [ "$SPACK_JOB_SPEC_PKG_NAME" = py-ucxx ]; then
          spack install --test=root --use-buildcache=package:never,dependencies:only
          "/$SPACK_JOB_SPEC_DAG_HASH"; fi
        - spack ci rebuild
    - reindex-job:
        tags: [spack]
    - noop-job:
        tags: [spack]
