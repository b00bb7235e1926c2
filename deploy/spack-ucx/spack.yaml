# UCXX on a UCX that Spack builds, with InfiniBand, RoCE and threads.
spack:
  include: [../modules.yaml, ../reuse.yaml]
  # For UCX-Py, write py-ucx-py+rdma. Spack's own py-ucx-py has no such variant, and so is never
  # taken instead. With the namespace written out, Spack 1.1 would ignore spack.lock.
  specs: [py-ucxx+rdma]
  view: false
  concretizer:
    unify: true
  packages:
    ucx:
      buildable: true
      # The second colon sets aside any external that the site declares.
      externals:: []
