"""`python -m ucx_dask` is the command ucx-dask."""

import os
import sys

# As with the command, no file of the working directory may hide a module of Dask's.
if sys.path[0] == os.getcwd():
    del sys.path[0]

from .cli import main

sys.exit(main())
