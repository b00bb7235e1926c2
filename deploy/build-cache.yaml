# For builds that will be installed elsewhere, on both the side that pushes and the one that pulls.
concretizer:
  targets:
    # Such as x86_64_v3, in place of the build host's own processor.
    granularity: generic
config:
  install_tree:
    # A path inside a binary can be replaced only by one that is no longer.
    padded_length: 128
