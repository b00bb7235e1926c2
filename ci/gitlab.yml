# Name this file as the project's CI/CD configuration, and set two variables:
#   SPACK_ROOT        a Spack, 1.0 or later, on the runners that are tagged `spack`
#   SPACK_CACHE_URL   a build cache that they can all write, and nobody else
stages: [generate, build]

generate:
  stage: generate
  tags: [spack]
  script:
  - . "$SPACK_ROOT/share/spack/setup-env.sh"
  - spack -e ci config add -f ci/gitlab-repos.yaml
  - spack -e ci mirror add --unsigned buildcache-destination "$SPACK_CACHE_URL"
  - spack -e ci concretize --force
  - spack -e ci ci generate --artifacts-root "$CI_PROJECT_DIR/jobs" --output-file jobs/pipeline.yml
  # Spack 1.0 copies the environment there without adjusting its relative include.
  - cp -r deploy jobs/
  artifacts:
    paths: [jobs]

build:
  stage: build
  trigger:
    include:
    - artifact: jobs/pipeline.yml
      job: generate
    strategy: depend
