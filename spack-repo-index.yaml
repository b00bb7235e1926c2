repo_index:
  paths:
    - repos
