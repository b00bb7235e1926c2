"""The names that Dask's backend catches."""

UCXBaseException = UCXError = UCXCloseError = UCXCanceled = ConnectionError
