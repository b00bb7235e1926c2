# UCXX on the site's UCX. First: ucx-paths spack-external > ucx.yaml, beside this file.
spack:
  include: [ucx.yaml, ../modules.yaml, ../reuse.yaml]
  # Write ~rdma to accept a UCX without InfiniBand. Below UCX 1.18, or on Spack 0.23, write
  # py-ucx-py+rdma: Spack's own py-ucx-py has no such variant, and so is never taken instead.
  specs: [py-ucxx+rdma]
  view: false
  concretizer:
    unify: true
  packages:
    ucx:
      # Said here too, since a ucx-paths that fails leaves ucx.yaml empty.
      buildable: false
