"""Run by `spack python`: prints each download of a solved spec, and its place in a mirror."""

import json
import sys

import spack.spec

with open(sys.argv[1]) as file:
    root = spack.spec.Spec.from_json(file.read())
sources = [
    [stage.fetcher.url, stage.fetcher.digest, stage.mirror_layout.path]
    for node in root.traverse()
    if not node.external and node.package.has_code
    for stage in node.package.stage
]
print(json.dumps(sources))
