# UCX-Py on the site's UCX. First: ucx-paths spack-external > ucx.yaml, beside this file.
spack:
  include: [ucx.yaml, ../modules.yaml]
  # With its namespace, so that Spack's builtin recipe is never taken instead. With its variants,
  # so that a UCX without InfiniBand or threads is refused: write ~ for what you can do without.
  specs: [ucxpy.py-ucx-py+rdma+thread_multiple]
  view: false
  concretizer:
    unify: true
    reuse: dependencies
