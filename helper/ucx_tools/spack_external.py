"""The packages.yaml entry that describes a UCX truly."""

import re

import ucx_paths
from ucx_paths import Error, Installation


def yaml_string(text: str) -> str:
    """JSON's escapes would not do: YAML does not join surrogate pairs."""
    return '"' + re.sub(r'[^ -~]|["\\]', lambda c: f"\\U{ord(c.group()):08x}", text) + '"'


def packages_yaml(ucx: Installation) -> str:
    if "$" in ucx.prefix or re.search(r"[\udc80-\udcff]", ucx.prefix):
        raise Error(
            f"Spack would misread {ucx.prefix!r}",
            "Give as the prefix a symbolic link with no dollar sign or invalid byte in its path.",
        )
    evidence = ucx_paths.feature_evidence(ucx)
    lines = [
        "packages:",
        "  ucx:",
        "    buildable: false",
        "    externals:",
        f"    - spec: {yaml_string(ucx_paths.spack_spec(ucx.version, evidence))}",
        f"      prefix: {yaml_string(ucx.prefix)}",
    ]
    if "rc" not in evidence:
        advice = "# ucx_info did not run. Add +rc+ud+dc+mlx5_dv if this UCX has those transports."
        lines.insert(0, advice)
    if "thread_multiple" not in evidence:
        lines.insert(1, "# Add +thread_multiple if it was built with --enable-mt.")
    return "\n".join(lines)
