# SPDX-License-Identifier: BSD-3-Clause

import os
from typing import Any, List, Optional, Tuple

from spack.package import *
from spack.pkg.ucxpy.py_ucx_check import WITHOUT_RDMA, helper, refusal

NO_DASK_BACKEND = (
    "distributed has no backend for UCX-Py after 2025.7.0, and tls+ucx:// needs UCX-Py 0.22 and "
    "UCX 1.12"
)


class PyUcxPy(PythonPackage):
    """Python bindings for UCX, the communication library for InfiniBand, RoCE, NVLink, shared
    memory and TCP. This recipe binds them to the UCX of the spec, and ucx-py-check
    proves it. UCX-Py is discontinued; UCXX succeeds it."""

    homepage = "https://github.com/rapidsai/ucx-py"
    url = "https://github.com/rapidsai/ucx-py/archive/v0.44.00.tar.gz"

    license("BSD-3-Clause")

    version("0.44.0", sha256="cee80ec6121ac5949fadd84e2c065498658325588b8da53ca5d2b7c1d1df2663")
    version("0.43.0", sha256="9ceeb0693a7018de0f171b7c2292e685674243141055eb6bbb2f4d6b40a92366")
    version("0.42.0", sha256="71b3ea1c5a81d0521c0dec99faf81b16c7c40e714ff4c9ffce6678f4ba4baae6")
    version("0.41.0", sha256="0ae541e7bc7851a2ae8d7f10f6727d52e7973235ee6349bb00bd560ab239f732")
    version("0.40.0", sha256="283692e775202995d7a3326e4de17d4b728635a71ee1e7a12d330680dadcc8c4")
    version("0.39.2", sha256="c2498d6741c8f4c8f570ce6f109428386f2630a79e768016b2e5161b7563486d")
    version("0.38.0", sha256="3d7c8116247a2a8a2263717bed8781a2d8e13db0c0391a6696ed174a3e43e4f5")
    version("0.37.0", sha256="9e507e6d854779db7786d97f5930f825b72baa120305c9f5dbf135a6b6106164")
    version("0.36.0", sha256="24c9afc597a5c33fac7e9b74b9e8b788d36ec16bebf8dda380b13fe031c591f7")
    version("0.35.0", sha256="78627f2c96b90f278f647ced24f45884dd9991a162e28801f7d8173316e289bb")
    version("0.34.0", sha256="17938c57aeff8f9f3de291d5dff5655db667120fa59ca03b1c18f5588843668f")
    version("0.33.0", sha256="3f2b63349e55bcab1c46ac4bbef0e6822d76b7e72ce47f27ce1e40b7076d44b7")
    version("0.32.0", sha256="616f5730d143da39a4cde61c7d1cc73537e9e559bc8f02605f3529df1e58f0ce")
    version("0.31.0", sha256="ac0870458862a28d5418ba2453e5717597280e4436fc02eb80d74073f7aecdc8")
    version("0.30.0", sha256="b83e393fb82b32c558a8cf25d5b885220acb081d7d24ce14f8ac39d7948ded82")
    version("0.29.0", sha256="9443a9b50fc26fc947c5164336f38d5a2d6a40c3df13b1ee70eb62efa5f9b51a")
    version("0.28.0", sha256="c82f43848a5ff0031d91873e20af39a379e1f3be2cb32be924226518692a810d")
    version("0.27.0", sha256="9d494cdff24ceadb41afe02b4d5a96d4e15c3a883a3cd1f2c755d7ac9228508c")
    version("0.26.0", sha256="801f8a1eb33c9a349575f302133c02ccb4747e2d44d978cedc470f67218fc2e3")
    version("0.25.0", sha256="a1238ea3f32a90e7ee5c58e7186a84a65d15f2ddf4113eb0f729417f3f1cb23a")
    version("0.24.0", sha256="44f7788880868297e6c48f2d448c65633de9930145b5ec33e9a69420331f6624")
    version("0.23.0", sha256="6086081b9e380b0b81879a4d46c6901a3f112a8c1a430e016d8177c49432a032")
    version("0.22.0", sha256="36eba467a4457fef453e80f544b60fd8526386dedf72df00e89403b320ce5fcb")
    version("0.21.0", sha256="dc0aca01a8291a8ef66d077d4711ff456bef230eca475b1df18091f283f4c26d")
    version("0.20.0", sha256="7c6b8b47758fa141d0cf7882640728f38b39f3e131ab7efb3e62724a170b5610")
    version("0.19.0", sha256="caee50286857f338ba098209fb2eae8ac5d2d1994652e837ec390f9387d898d3")
    version("0.18.0", sha256="76bc08b07c12c7b967847fc1014cb04e880ecd40d1b1ee3c55254fb4613536f6")
    version("0.17.0", sha256="ea24c64661ee66f6b731ff32911679f2db3fce2c8d114823870c9926717a9d33")
    version("0.16.0", sha256="12c1c982ee337b8dc026d3a6e8e63d96bf021c5c555fe173642908d3c3bec36e")

    # Sticky, or the solver would turn them off to suit an external UCX.
    variant("rdma", default=True, sticky=True, description="Require InfiniBand and RoCE in UCX")
    variant("thread_multiple", default=True, sticky=True, description="Require threads in UCX")
    variant("cuda", default=False, description="Require CUDA support in UCX")
    variant("shm", default=False, description="Use shared memory within a host, in place of TCP")
    variant("dask", default=False, description="Add a Dask that runs on UCX-Py")
    # Without it, arrays are copied twice within a node. It is sticky for the same reason as rdma.
    variant("cma", default=True, sticky=True, when="+dask", description="Require cma in UCX")
    variant("dataframe", default=False, when="+dask", description="Add dask.dataframe")
    variant("dashboard", default=False, when="+dask", description="Add Dask's dashboard")

    # Older releases always turn UCX's new protocols off, and shared memory is then slower.
    conflicts("+shm", when="@:0.43", msg="+shm needs UCX-Py 0.44 or later")
    conflicts("^py-distributed@2025.8:", when="@:0.21 +dask", msg=NO_DASK_BACKEND)
    conflicts("^ucx@:1.11", when="+dask ^py-distributed@2025.8:", msg=NO_DASK_BACKEND)

    depends_on("c", type="build")

    with default_args(type="build"):
        depends_on("py-setuptools")
        depends_on("py-setuptools@64:", when="@0.29:")
        depends_on("py-cython@0.29.14:")
        depends_on("py-cython@:0.29", when="@0.20:0.33")
        depends_on("py-cython@3:", when="@0.34:")
        depends_on("py-versioneer@0.24:+toml", when="@0.29:0.30")

    with default_args(type=("build", "link", "run")):
        # 3.14 is the newest that is known to work.
        depends_on("python@3.8:3.14")
        depends_on("python@3.9:", when="@0.32:")
        depends_on("python@3.10:", when="@0.40:")
        # A vendored versioneer (to 0.28) and Spack's Cython 0.29 stop at 3.11.
        depends_on("python@:3.11", when="@:0.33")

    with default_args(type=("build", "run")):
        depends_on("py-ucx-check@0.4:")
        # 0.37 to 0.39 declare numpy<2, but work with 2, and that cap would bar Python 3.13.
        depends_on("py-numpy")
        depends_on("py-numpy@1.21:", when="@0.32:")
        depends_on("py-numpy@1.23:", when="@0.37:")
        depends_on("py-numpy@:2", when="@0.40:")
        depends_on("py-psutil", when="@:0.28")
        depends_on("py-pynvml")
        # On a host with a GPU it calls a function that 8.0.4 lacks.
        depends_on("py-pynvml@11.4.1:", when="@0.26:")
        depends_on("py-pynvml@:11", when="@0.41")
        depends_on("py-pynvml@12", when="@0.42:")
        depends_on("py-ucx-dask@0.4: ~dataframe", when="+dask ~dataframe")
        depends_on("py-ucx-dask@0.4: +dataframe", when="+dataframe")
        depends_on("py-ucx-dask +dashboard", when="+dashboard")
        # Named, because the solver ignores a conflict with a dependency's dependency.
        depends_on("py-distributed", when="+dask")

    # No upper bound: the oldest and the newest release both work on UCX 1.22.
    depends_on("ucx@1.9:")
    depends_on("ucx@1.11.1:", when="@0.25:")
    depends_on("ucx@1.15:", when="@0.40:")
    # A variant that is off asks for nothing, so one UCX can also serve the site's MPI.
    # As conflicts, since only those have a message of ours when the solver refuses.
    for _ucx in WITHOUT_RDMA:
        conflicts(
            _ucx, when="+rdma", msg=refusal("InfiniBand", "write `py-ucx-py~rdma` to go without")
        )
    conflicts(
        "^ucx~cma", when="+cma", msg=refusal("cma", "write `py-ucx-py+dask~cma` to go without")
    )
    conflicts(
        "^ucx~thread_multiple",
        when="+thread_multiple",
        msg=refusal("thread support", "write `py-ucx-py~thread_multiple` to go without"),
    )
    depends_on("ucx+cuda", when="+cuda")
    # Below 1.18, 0.44 turns the new protocols off too.
    depends_on("ucx@1.18:", when="+shm")
    # Written before hwloc 3, which changes the API.
    depends_on("hwloc@:2", when="@:0.24")

    def url_for_version(self, version: Any) -> str:
        major, minor, patch = (list(version) + [0])[:3]
        width = 2 if version >= Version("0.25") else 1
        return f"{self.homepage}/archive/v{major}.{minor}.{patch:0{width}}.tar.gz"

    @property
    def build_directory(self) -> str:
        # A copy is edited and built, so `spack develop` cannot skip an edit or harm its tree.
        return os.path.join(self.stage.path, "ucx-py-edited")

    @property
    def _header_links(self) -> str:
        return os.path.join(self.stage.path, "ucx-py-headers")

    def setup_build_environment(self, env: Any) -> None:
        helper("binding").set_up_build(self.spec, env, str(python_platlib))
        # Set in the user's shell, it would leave out a module that the spec provides for.
        env.unset("UCXPY_DISABLE_HWLOC")

    def setup_run_environment(self, env: Any) -> None:
        # So that the check misses this ucp in a job that has reset PYTHONPATH.
        site_dir = os.path.join(self.prefix, self.spec["python"].package.platlib)
        env.prepend_path("PY_UCX_CHECK_PATH", site_dir)

    def flag_handler(self, name: str, flags: List[str]) -> Tuple[Optional[List[str]], ...]:
        if name == "cppflags":
            flags = ["-I" + self._header_links] + flags
        elif name == "ldflags":
            found = helper("binding").review(self.spec).installations
            flags = helper("link").linker_flags(found) + flags
        return flags, None, None

    @run_before("install")
    def prepare_source(self) -> None:
        found = helper("binding").review(self.spec).installations
        for name, installation in found.items():
            print(f"Building against {name} {installation.version} in {installation.prefix}")
        helper("link").insist_on_rpath()
        helper("link").link_headers(found, self._header_links)
        helper("source_edits").prepare(
            self.stage.source_path,
            self.build_directory,
            self.spec.version[1],
            found["ucx"].include_dir,
            shared_memory=self.spec.satisfies("+shm"),
        )

    @run_after("install")
    def record_and_prove(self) -> None:
        binding = helper("binding")
        if binding.check_prefix(self.spec) == self.prefix:
            helper("ship").check(str(self.prefix.bin), str(python_platlib), python.path)
        binding.record_and_prove(self.spec, python, str(python_platlib))

    # Under this name, because Spack 0.23 runs no other for --test=root.
    def test_imports(self) -> None:
        """ucp loads the UCX of the spec and moves data through it"""
        with test_part(self, "test_imports_check", purpose="run ucx-py-check"):
            helper("binding").check(self.spec, python)
