"""The ucx-paths command, and support for setuptools, on top of ucx_paths."""

__version__ = "0.4.0"
