# SPDX-License-Identifier: BSD-3-Clause

import os
from typing import Any

from spack.package import *
from spack.pkg.ucxpy.py_distributed_ucxx import WheelPackage, machine_of, wheel
from spack.pkg.ucxpy.py_ucx_check import WITHOUT_RDMA, helper, refusal

# Each wheel's directory on PyPI, and its checksum.
WHEELS = {
    "libucxx_cu12-0.51.1-py3-none-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "ad/ba/99459365f85dc698f784f7a5bff9b12ce4eb8e0676fc7c48b2802be17573",
        "40e015102905df405fb8ab665cf40b53eda235d2b6f5eece6b95fff3836bca83",
    ),
    "libucxx_cu12-0.51.1-py3-none-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "0b/1f/d9829ab23d9f4e1918b8a4130cdc8fa509844939b1fccdfe46668ad11654",
        "44996c123fdea496515402e29e806d2a8fc57ba507dfffd6e817aa112f3f6d39",
    ),
    "libucxx_cu12-0.52.0-py3-none-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "df/b9/d23ca831adbb50fb19d888e4604e5190b3db833103f3e3c00df40a4eff0b",
        "5ad37efbfd0360b581e6eee7c72f2a4f3623a075dde4d6f041bddbaf4e299cc3",
    ),
    "libucxx_cu12-0.52.0-py3-none-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "64/d5/d04f13d7bf3561a38165c745fad2c1eb6d9bb079008d42406b978f761081",
        "3e699a265514632ba3a402ae9f04a5521cbf6ee2e169e0db4877f3565c8d4e44",
    ),
    "libucxx_cu13-0.51.1-py3-none-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "fb/78/df7b6e452e1b32cc509949ca24ad5b78097f1d604d2dcc7108ca44b0b05c",
        "4fd00f7bcc493af789e729cb6c77b295c06fdf8e32f40f9233db98a91bd68d05",
    ),
    "libucxx_cu13-0.51.1-py3-none-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "be/a1/87a60bac47c9370b9825168afd7dcbd8034d5bee1cb428567e67f55b24b9",
        "fa7af1c75794606bba3b78c0047827acb26f4cbd8f6f369dab678f9b9887492a",
    ),
    "libucxx_cu13-0.52.0-py3-none-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "bb/b2/3504e7e1bbc66bdc3bb2bdc61fd510cf2dc3f02d1940932957daa667aaf3",
        "f1f2724c0dd3ffdef51385342df9de944ec6c68b971ab983c9c5299b46edd297",
    ),
    "libucxx_cu13-0.52.0-py3-none-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "8b/39/1eacd13131364e4d129e2ccbfee01ed91cb79e493c2204db8f462705103f",
        "94cb92db62b64cc1895c97019b4a89ac734069d1e0d6fd97a6b889d4b3bca445",
    ),
    "ucxx_cu12-0.51.1-cp311-abi3-manylinux_2_26_aarch64.manylinux_2_28_aarch64.whl": (
        "61/bd/b3aa76c4e1b7c7d7861f9f8ae0e6764fa570c00ee8de4baa154ddb05943b",
        "dff992755135d10978e519fdfc021422e4919d4b21a54553ef7e642d5a8bb220",
    ),
    "ucxx_cu12-0.51.1-cp311-abi3-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl": (
        "d3/f9/df01af79837116362e91945e457cb0b99dcd3239de8f63b3f06e59642a4e",
        "8dad1b271f24640613893fda8bf3917de7bec9d6964f96fb367b9e1f40afd0ba",
    ),
    "ucxx_cu12-0.52.0-cp311-abi3-manylinux_2_26_aarch64.manylinux_2_28_aarch64.whl": (
        "fb/17/2052214427aa67e37b03e77f40a7607c937a63c2727598eee5d10484928d",
        "0e9bb95b651961b015e6a5b0ca4e83c85b21ce0f2e9299df502b417f24c2dc0a",
    ),
    "ucxx_cu12-0.52.0-cp311-abi3-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl": (
        "91/b6/0c657794803d5f7cfb42f926435692c35129235cb2ddc3d72063e9e21152",
        "e7e0d1e639d8775b6448fde3554a36d8c76b4ed51b72288ab8582aa4b703c87b",
    ),
    "ucxx_cu13-0.51.1-cp311-abi3-manylinux_2_26_aarch64.manylinux_2_28_aarch64.whl": (
        "37/f4/3a1833087ead68c3cb902949fd60c526435a3f29c56d4955cfdff674b3b8",
        "c9981088c590c905afc55d0611c591bd1e65d37458885d4e582fcb971a6d0875",
    ),
    "ucxx_cu13-0.51.1-cp311-abi3-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl": (
        "bf/9c/cc8b9ec853d8883ba9a70e21f24f35320a5e80212273b796a113308ef81e",
        "a084f5d25cdfc3cb51a6b29078e57f7c2f81f8c665d855acdd295e633f82f739",
    ),
    "ucxx_cu13-0.52.0-cp311-abi3-manylinux_2_26_aarch64.manylinux_2_28_aarch64.whl": (
        "e0/16/b7487f36c2cd2499ea68aabaa6ed226fd0bf6e814483c3b1a45e4bbbd589",
        "10c0496942c0d828bfab85e3867926c8c5747d746622b14a6c16c2507f1a52fb",
    ),
    "ucxx_cu13-0.52.0-cp311-abi3-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl": (
        "1f/33/d8a30892d51917b51af639147c9757196b12264435580af6f4033f37ade6",
        "2f30686d6e97cbfe43a85ab9f81bcb483316e155ed83fac11136dca129b4568a",
    ),
}


class PyUcxx(WheelPackage):
    """Python bindings for UCX, the communication library for InfiniBand, RoCE, NVLink, shared
    memory and TCP, and the successor of UCX-Py. This recipe binds the published wheels to the UCX
    of the spec, and ucx-py-check proves it."""

    homepage = "https://github.com/rapidsai/ucxx"

    license("BSD-3-Clause")

    # A version has one source, whatever the host. What gets installed are its two resources.
    for _file in WHEELS:
        _project, _release = _file.split("-")[:2]
        _machine = machine_of(_file)
        if (_project, _machine) == ("ucxx_cu12", "x86_64"):
            version(_release, **wheel(WHEELS, _file))
        resource(
            name=_project,
            destination="wheels",
            placement=_project,
            when=f"@={_release} cuda_major={_project[-2:]} target={_machine}:",
            **wheel(WHEELS, _file),
        )

    # Sticky, or the solver would turn it off to suit an external UCX.
    variant("rdma", default=True, sticky=True, description="Require InfiniBand and RoCE in UCX")
    variant("cuda", default=False, description="Need CUDA in UCX. With +dask, add dask-cuda")
    variant("cuda_major", default="12", values=("12", "13"), description="The wheels' flavour")
    variant("shm", default=False, description="Use shared memory within a host, in place of TCP")
    variant("dask", default=False, description="Add a Dask that runs on UCXX")
    # Without it, arrays are copied twice within a node. It is sticky for the same reason as rdma.
    variant("cma", default=True, sticky=True, when="+dask", description="Require cma in UCX")
    variant("dataframe", default=False, when="+dask", description="Add dask.dataframe")
    variant("dashboard", default=False, when="+dask", description="Add Dask's dashboard")

    requires("platform=linux", msg="UCXX's wheels are for Linux only")
    requires("target=x86_64:", "target=aarch64:", msg="UCXX's wheels are for x86_64 and aarch64")
    conflicts("^python@:3.10", msg="UCXX's wheels need Python 3.11 or later")
    conflicts("^py-nvidia-ml-py@:11", msg="UCXX needs nvidia-ml-py 12, which Spack has from 1.0")
    # Where Spack builds UCX, its toolkit is of the same flavour.
    conflicts("^cuda@13:", when="+cuda cuda_major=12", msg="CUDA 13 needs cuda_major=13")
    conflicts("^cuda@:12", when="+cuda cuda_major=13", msg="cuda_major=13 needs CUDA 13")

    depends_on("patchelf@0.13:", type="build")

    with default_args(type=("build", "run")):
        depends_on("py-numpy@2")
        depends_on("py-nvidia-ml-py")
        depends_on("py-ucx-check@0.4:")
        depends_on("py-cuda-core-wheels cuda_major=12", when="+cuda cuda_major=12")
        depends_on("py-cuda-core-wheels cuda_major=13", when="+cuda cuda_major=13")
        depends_on("py-ucx-dask@0.4: ~dataframe", when="+dask ~dataframe")
        depends_on("py-ucx-dask@0.4: +dataframe", when="+dataframe")
        depends_on("py-ucx-dask +dashboard", when="+dashboard")
        depends_on("py-distributed-ucxx@0.51 ~ucxx", when="@0.51 +dask")
        depends_on("py-distributed-ucxx@0.52 ~ucxx", when="@0.52 +dask")
        depends_on("py-dask-cuda@26.8", when="@0.51 +cuda +dask")
        depends_on("py-dask-cuda@26.10", when="@0.52 +cuda +dask")

    # The wheels declare an upper bound too, but work on UCX 1.22.
    depends_on("ucx@1.18:")
    # As conflicts, since Spack 1.0 has no UCX 1.19, and its audit would object to the bound.
    conflicts("^ucx@:1.18", when="@0.52:", msg="UCXX 0.52 needs UCX 1.19 or later")
    conflicts("^ucx@:1.18", when="cuda_major=13", msg="cuda_major=13 needs UCX 1.19 or later")
    depends_on("ucx+cuda", when="+cuda")
    # As conflicts, since only those have a message of ours when the solver refuses.
    for _ucx in WITHOUT_RDMA:
        conflicts(
            _ucx, when="+rdma", msg=refusal("InfiniBand", "write `py-ucxx~rdma` to go without")
        )
    conflicts(
        "^ucx~cma", when="+cma", msg=refusal("cma", "write `py-ucxx+dask~cma` to go without")
    )
    # UCXX has a thread of its own, so thread support is no variant here.
    conflicts(
        "^ucx~thread_multiple",
        msg=refusal("thread support", "let Spack build UCX, or take `py-ucx-py~thread_multiple`"),
    )

    def setup_build_environment(self, env: Any) -> None:
        helper("binding").set_up_build(self.spec, env, str(python_platlib))

    def setup_run_environment(self, env: Any) -> None:
        # So that the check misses this ucxx in a job that has reset PYTHONPATH.
        site_dir = os.path.join(self.prefix, self.spec["python"].package.platlib)
        env.prepend_path("PY_UCX_CHECK_PATH", site_dir)

    def install(self, spec: Any, prefix: Any) -> None:
        binding, wheels = helper("binding"), helper("wheels")
        site_dir, ucx = str(python_platlib), binding.review(spec).installations["ucx"]
        wheels.install(python.path, self.resource_wheels, str(prefix))
        wheels.bind(site_dir, ucx, spec["patchelf"].prefix.bin.patchelf)
        helper("source_edits").edit_ucxx(site_dir, shared_memory=spec.satisfies("+shm"))
        python("-m", "compileall", "-q", site_dir)
        binding.record_and_prove(spec, python, site_dir)

    # Under this name, because --test=root runs no other.
    def test_imports(self) -> None:
        """ucxx loads the UCX of the spec and moves data through it"""
        with test_part(self, "test_imports_check", purpose="run ucx-py-check"):
            helper("binding").check(self.spec, python)
