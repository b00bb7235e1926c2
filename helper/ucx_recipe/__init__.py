"""What the recipes do in their build hooks. It runs in Spack's Python, 3.6 or later.

The specs here are Spack's objects, and the installations are those of ucx_paths.
"""


class InstallError(Exception):
    """Stops the install. Spack prints its text."""
