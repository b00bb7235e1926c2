# Every source comes from mirror/, beside spack.yaml. The second colon drops Spack's own mirror.
mirrors::
  air-gap:
    url: $env/mirror
    binary: false
config:
  # Spack still tries the published address of a source that the mirror lacks.
  connect_timeout: 3
