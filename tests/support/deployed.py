"""The environments of deploy/, set up as the manual says."""

import json
import re
import shutil

from .commands import CHECKOUT
from .modules import in_module_shell
from .spack_site import Environment

UCX_PY = "py-ucx-py+rdma"


class Deployed(Environment):
    """A copy of deploy/, under a user scope with the site's externals, store and mirrors."""

    def __init__(self, site, name, packages, mirrors=(), include=(), spec=None):
        """`spec` replaces the file's own, as its comment tells users of UCX-Py to do."""
        site = site.with_own_store()
        deploy = shutil.copytree(CHECKOUT / "deploy", site.root / "deploy")
        super().__init__(site, deploy / name)
        self.packages, self.spec = packages, spec
        site.environ = site.user_scope(site.root, packages, mirrors)
        site.spack("repo", "add", "--scope", "user", CHECKOUT / "repos")
        manifest = self.directory / "spack.yaml"
        if spec:
            manifest.write_text(re.sub(r"specs: \[.*\]", f"specs: [{spec}]", manifest.read_text()))
        for file in include:
            manifest.write_text(
                manifest.read_text().replace("include: [", f"include: [../{file}, ")
            )

    def passing_report(self):
        report = json.loads(in_module_shell("lmod", self, "ucx-py-check --json").stdout)
        assert report["ok"] and report["transfer"]
        return report

    def push_signed(self, cache):
        """Returns the public key."""
        self.spack("gpg", "create", "Site builds", "builds@example.invalid")
        self.spack("gpg", "export", cache.with_suffix(".pub"))
        self.spack("buildcache", "push", "--signed", "--update-index", cache)
        return cache.with_suffix(".pub")

    def consumer(self, site, cache):
        """The same lock file with another store, and the cache as its only mirror."""
        other = Deployed(
            site, self.directory.name, self.packages, (), ["build-cache.yaml"], self.spec
        )
        shutil.copy(self.directory / "spack.lock", other.directory)
        other.spack("mirror", "add", "--signed", "site", cache)
        return other

    def trust(self, key):
        unasked = ["-y"] if self.site.version >= (1, 2) else []
        self.spack("gpg", "trust", *unasked, key)


def on_source_ucx(site, passed_over=()):
    """deploy/spack-ucx for a build cache, with its sources. That UCX is too old for UCXX."""
    source = site.source_ucx
    packages = {**site.python_externals, **source["packages"]}
    packages["ucx"] = {**dict(passed_over), **source["ucx"]}
    packages["py-ucx-py"] = {"require": ["@0.38.0"]}
    mirrors = [site.standin_mirror("0.38.0"), site.sdist_mirror, *source["mirrors"]]
    return Deployed(site, "spack-ucx", packages, mirrors, ["build-cache.yaml"], UCX_PY)
