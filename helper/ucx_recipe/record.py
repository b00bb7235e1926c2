"""Writes the build record, against which ucx-py-check judges what a binding loads."""

import json
from pathlib import Path
from typing import Iterable, Mapping

from ucx_paths import Installation

from .externals import NO_THREADS


def write(
    site_dir: str,
    module: str,
    installations: Mapping[str, Installation],
    notes: Iterable[str],
    variants: Mapping[str, object],
) -> None:
    ucx = installations["ucx"]
    record = {
        "binding_dir": str(Path(site_dir, module)),
        "ucx": {"version": ucx.version, "prefix": ucx.prefix, "features": list(ucx.features)},
        "lib_dirs": {
            library: found.lib_dir
            for found in installations.values()
            for library in found.libraries
        },
        # The check finds that one for itself.
        "notes": [note for note in notes if not note.startswith(NO_THREADS)],
        "variants": variants,
    }
    # Spack 0.23 relocates only what file(1) calls text, and it calls pure JSON something else.
    text = f"What this install was built against:\n{json.dumps(record, indent=2)}\n"
    Path(site_dir, f"{module}-build.txt").write_text(text, encoding="utf-8")
