# Spack may reuse any installed or cached dependency but UCX. The UCX of an earlier install would
# beat the one that is configured now, even under `buildable: false`.
concretizer:
  reuse:
    # A reused root would hide a changed recipe.
    roots: false
    from:
    - type: local
      exclude: [ucx]
    - type: buildcache
      exclude: [ucx]
    - type: external
