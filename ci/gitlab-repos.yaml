# Spack expands the variable anew in each job, whose checkout may lie elsewhere.
repos:
  ucxpy: $CI_PROJECT_DIR/repos
