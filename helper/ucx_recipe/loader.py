"""Run by path from a recipe: makes ucx_paths and ucx_recipe importable, and nothing else.

On sys.path, the helper's other directories could hide what Spack or a build imports.
"""

import importlib.util
import sys
from pathlib import Path

HELPER = Path(__file__).resolve().parent.parent


def register(name: str, path: Path) -> None:
    if getattr(sys.modules.get(name), "__file__", None) != str(path):
        spec = importlib.util.spec_from_file_location(name, str(path))
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


register("ucx_paths", HELPER / "ucx_paths.py")
register("ucx_recipe", HELPER / "ucx_recipe/__init__.py")
