# UCX-Py on a UCX that Spack builds, with InfiniBand, RoCE and threads.
spack:
  include: [../modules.yaml, ../reuse.yaml]
  # Spack's builtin recipe has no such variants, and so is never taken instead.
  # With the namespace written out, Spack 1.1 would ignore spack.lock.
  specs: [py-ucx-py+rdma+thread_multiple]
  view: false
  concretizer:
    unify: true
  packages:
    ucx:
      buildable: true
      # The second colon sets aside any external that the site declares.
      externals:: []
