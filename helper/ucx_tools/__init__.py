"""The ucx-paths command, and support for setuptools, on top of ucx_paths."""
