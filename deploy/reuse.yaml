# Spack may reuse any installed or cached dependency but UCX and the check. The UCX of an earlier
# install would beat the one that is configured now, even under `buildable: false`. An earlier
# check would hide the one of this checkout.
concretizer:
  reuse:
    # A reused root would hide a changed recipe.
    roots: false
    from:
    - type: local
      exclude: [ucx, py-ucx-check]
    - type: buildcache
      exclude: [ucx, py-ucx-check]
    - type: external
