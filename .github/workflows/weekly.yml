name: weekly
on:
  schedule: [{cron: "17 3 * * 1"}]
  workflow_dispatch:
permissions:
  contents: read

jobs:
  rdma:
    runs-on: ubuntu-24.04
    # The guests boot Debian's kernel, and run the container's files.
    container: {image: "debian:12", options: --privileged}
    timeout-minutes: 60
    steps:
    - run: >-
        apt-get update && apt-get install --yes --no-install-recommends build-essential busybox-static
        bzip2 ca-certificates git iproute2 kmod openssl python3-venv qemu-system-x86
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - uses: mamba-org/setup-micromamba@v2
      with: {init-shell: none}
    - run: make test-rdma PYTEST_ARGS=--no-skips

  checksums:
    uses: ./.github/workflows/matrix.yml
    with: {arguments: checksums, report: checksums}

  every-release:
    permissions: {contents: read, packages: read}
    strategy: {fail-fast: false, matrix: {part: [1, 2, 3]}}
    uses: ./.github/workflows/matrix.yml
    with:
      arguments: verify check --all-releases --shard ${{ matrix.part }}/3 --cache oci://ghcr.io/${{ github.repository }}/cache
      report: releases-${{ matrix.part }}

  # +cuda is left out: a hosted runner has no GPU to check it on.
  every-cell:
    permissions: {contents: read, packages: write}
    strategy: {fail-fast: false, matrix: {era: [1, 2, 3, 4, 5, 6, 7, 8]}}
    uses: ./.github/workflows/matrix.yml
    with:
      arguments: verify check --shard ${{ matrix.era }}/8 --cache oci://ghcr.io/${{ github.repository }}/cache --push
      cell: ~cuda
      report: cells-${{ matrix.era }}

  # It brings the latest UCX, and its audit fails on a Python above the recipe's cap.
  develop:
    strategy: {fail-fast: false, matrix: {era: [1, 2, 3, 4, 5, 6, 7, 8]}}
    uses: ./.github/workflows/matrix.yml
    with:
      spack: develop
      packages: develop
      arguments: audit verify check --shard ${{ matrix.era }}/8
      cell: "+rdma~cuda ^ucx@1.17: ^python@3.11:"
      report: develop-${{ matrix.era }}
