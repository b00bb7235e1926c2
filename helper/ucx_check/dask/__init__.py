"""ucx-py-check dask: whether a Dask cluster works on the binding. Only workers import Dask."""
