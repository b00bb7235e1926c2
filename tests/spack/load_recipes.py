"""Run by `spack python`: prints the programs and our helper's files that loading recipes takes."""

import sys

import spack.repo

seen = []


def note(event, arguments, seen=seen):
    if event == "subprocess.Popen" or (event == "open" and "/helper/" in str(arguments[0])):
        seen.append(str(arguments[0]))


spack.repo.PATH.get_pkg_class("py-numpy")
sys.addaudithook(note)
for name in sys.argv[1:]:
    spack.repo.PATH.get_pkg_class(name)
print(seen[:3])
