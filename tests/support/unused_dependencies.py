"""Run by `spack python`: prints what the named packages could depend on, but for each other."""

import sys

import spack.repo

used, possible = set(sys.argv[1:]), set()
for package in filter(spack.repo.PATH.exists, used):
    for name in spack.repo.PATH.get_pkg_class(package).dependency_names():
        if spack.repo.PATH.is_virtual(name):
            possible.update(provider.name for provider in spack.repo.PATH.providers_for(name))
        else:
            possible.add(name)
print(*sorted(possible - used))
