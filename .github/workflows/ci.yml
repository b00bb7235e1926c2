name: ci
on:
  push: {branches: [main]}
  pull_request:
permissions:
  contents: read
concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  lint-and-test:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    steps:
    - uses: actions/checkout@v4
      # The upgrade tests take the released main from the history.
      with: {persist-credentials: false, fetch-depth: 0}
    - uses: mamba-org/setup-micromamba@v2
      with: {init-shell: none}
    # Not setup-spack, which turns off the user's scope, in which the tests work.
    - run: sudo git clone --depth=1 --branch v1.1.1 https://github.com/spack/spack.git /opt/spack
    # Slurm needs root. Without micromamba, .ci/run would skip tests and pass.
    - run: micromamba --version && sudo env PATH="$PATH" SPACK_ROOT=/opt/spack .ci/run

  solve:
    strategy:
      fail-fast: false
      matrix:
        include:
        - {spack: v0.23.1, packages: none}
        - {spack: v1.0.2, packages: v2025.07.0}
        - {spack: v1.1.1, packages: v2025.11.0}
        - {spack: v1.2.0, packages: v2026.06.0}
    uses: ./.github/workflows/matrix.yml
    with:
      spack: ${{ matrix.spack }}
      packages: ${{ matrix.packages }}
      arguments: audit solve
      report: solve-${{ matrix.spack }}

  # Two jobs, so that only main may write the cache.
  install:
    if: github.event_name == 'pull_request'
    permissions: {contents: read, packages: read}
    strategy: {fail-fast: false, matrix: {era: [1, 2, 3, 4, 5, 6, 7, 8]}}
    uses: ./.github/workflows/matrix.yml
    with:
      arguments: verify check --shard ${{ matrix.era }}/8 --cache oci://ghcr.io/${{ github.repository }}/cache
      cell: "+rdma~cuda ^ucx@1.17: ^python@3.11:"
      report: install-${{ matrix.era }}

  install-and-cache:
    if: github.event_name == 'push'
    permissions: {contents: read, packages: write}
    strategy: {fail-fast: false, matrix: {era: [1, 2, 3, 4, 5, 6, 7, 8]}}
    uses: ./.github/workflows/matrix.yml
    with:
      arguments: verify check --shard ${{ matrix.era }}/8 --cache oci://ghcr.io/${{ github.repository }}/cache --push
      cell: "+rdma~cuda ^ucx@1.17: ^python@3.11:"
      report: install-${{ matrix.era }}
