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
    # Those that are off stand too, or Spack up to 1.0 would assume whatever is asked for.
    evidence = sorted(ucx_paths.feature_evidence(ucx).items(), key=lambda f: (not f[1], f[0]))
    variants = "".join(("+" if present else "~") + feature for feature, present in evidence)
    lines = [
        "packages:",
        "  ucx:",
        "    buildable: false",
        "    externals:",
        f"    - spec: {yaml_string(f'ucx@{ucx.version}{variants}')}",
        f"      prefix: {yaml_string(ucx.prefix)}",
    ]
    if "rc" not in dict(evidence):
        advice = "# ucx_info did not run. Add +rc+ud+dc+mlx5_dv if this UCX has those transports."
        lines.insert(0, advice)
    return "\n".join(lines)
