repo:
  namespace: ucxpy
