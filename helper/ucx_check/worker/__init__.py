"""The child processes, which alone load UCX, a driver or Dask, and how the check runs them."""
