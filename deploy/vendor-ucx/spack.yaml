# UCX-Py on the site's UCX. First: ucx-paths spack-external > ucx.yaml, beside this file.
spack:
  include: [ucx.yaml, ../modules.yaml, ../reuse.yaml]
  # The variants refuse a UCX without InfiniBand or threads, and Spack's builtin recipe.
  # Write ~ for what you can do without.
  specs: [py-ucx-py+rdma+thread_multiple]
  view: false
  concretizer:
    unify: true
  packages:
    ucx:
      # Said here too, since a ucx-paths that fails leaves ucx.yaml empty.
      buildable: false
