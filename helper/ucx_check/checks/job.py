"""Judges whether the user's job would load what the check has loaded."""

import os
from typing import Iterator

from ..facts.node import NodeFacts
from .finding import FAIL, WARN, Finding


def python(facts: NodeFacts) -> Iterator[Finding]:
    module = facts.module
    for other in facts.other_pythons[:1]:
        there = f"gives {other.binding_path}" if other.binding_path else "fails"
        message = (
            f"`{other.name}` is {other.command}, but this check ran in {facts.python}.\n"
            f"A job will not run in the Python that was checked. There, `import {module}` {there}."
        )
        remedy = f"Put {os.path.dirname(facts.python)} first on PATH, or load the module last."
        is_doomed = not (facts.has_own_python or other.binding_path) and not facts.is_build
        yield Finding("python", FAIL if is_doomed else WARN, message, remedy)


def working_directory(facts: NodeFacts) -> Iterator[Finding]:
    for module, path in facts.shadows.items():
        message = f"In a `python` that is started here, `import {module}` gives {path}."
        # A job that gets another binding is not the one that was checked.
        verdict = FAIL if module == facts.module and not facts.is_build else WARN
        yield Finding("python", verdict, message, "Rename that, or start the job from elsewhere.")


def other_ucx(facts: NodeFacts) -> Iterator[Finding]:
    for other in facts.other_ucxs:
        ucx = f"another UCX, {other.version or 'of an unknown version'}: {other.libucp}"
        if other.mpirun:
            message = f"The MPI of {other.mpirun} is linked to {ucx}"
            remedy = "Unload that MPI, or build it and the binding on the same UCX."
        else:
            message = f"LD_LIBRARY_PATH leads to {ucx}"
            remedy = f"Take {os.path.dirname(other.libucp)} off LD_LIBRARY_PATH."
        message += "\nIf the job loads that first, as an MPI would, the binding runs on it too."
        yield Finding("other ucx", WARN, message, f"{remedy} --with MODULE tries such an import.")
