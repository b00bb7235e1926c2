# One run of ci/matrix.py. The caller sets the permissions.
name: matrix
on:
  workflow_call:
    inputs:
      spack: {type: string, default: v1.1.1}
      packages: {type: string, default: v2025.11.0}
      arguments: {type: string, required: true}
      cell: {type: string, default: "@0:"}
      report: {type: string, required: true}

jobs:
  run:
    runs-on: ubuntu-24.04
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - run: sudo apt-get update && sudo apt-get install --yes gfortran lmod
    - if: startsWith(inputs.spack, 'v0.')
      uses: spack/setup-spack@v2
      with: {ref: "${{ inputs.spack }}", buildcache: false, color: false}
    - if: ${{ !startsWith(inputs.spack, 'v0.') }}
      uses: spack/setup-spack@v3
      with:
        spack_ref: ${{ inputs.spack }}
        packages_ref: ${{ inputs.packages }}
        buildcache: false
        color: false
    - name: ci/matrix.py
      # On the step, so that the logs are still kept.
      timeout-minutes: 340
      env:
        ARGUMENTS: ${{ inputs.arguments }}
        CELL: ${{ inputs.cell }}
        CACHE_USER: ${{ github.actor }}
        CACHE_TOKEN: ${{ github.token }}
      run: |
        read -ra arguments <<< "$ARGUMENTS"
        ci/matrix.py "${arguments[@]}" --cell "$CELL"
    - if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.report }}
        include-hidden-files: true
        path: |
          .build/matrix/junit.xml
          .build/matrix/cells/*/*.log
