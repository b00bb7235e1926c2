# SPDX-License-Identifier: BSD-3-Clause

from typing import Any

from spack.package import *
from spack.pkg.ucxpy.py_distributed_ucxx import WheelPackage, machine_of, wheel

# Each wheel's directory on PyPI, and its checksum.
WHEELS = {
    "librmm_cu12-26.10.0-py3-none-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "7f/db/bea762fd44a959419637f3749bc59cc7b12aa0f9127830f8de37bb142442",
        "f65b204faaa2c35251a9ef405b0153d84f1d300aa906a885c52546d0ad6f48da",
    ),
    "librmm_cu12-26.10.0-py3-none-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "93/29/596927f5c09c6fc6ae1724a37d98828e9708f2c8aef388cf67911478c5d1",
        "c4269c256b35364007c8c53c15060fd04c9762c488c943ea8ab7ede37234beaa",
    ),
    "librmm_cu12-26.8.0-py3-none-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "32/42/fb915c592ffd5d4e186d4a477a3c86de7707477672be29de53f3e86614c3",
        "73a2be41bf643e819fc2cb4a45a05780386f7e1568eb2afbfc3cdc35d9098952",
    ),
    "librmm_cu12-26.8.0-py3-none-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "ba/0a/bdccdbe600476ccf9f082ccf662a5f9058487b5645fe507809c49c6479d3",
        "078bd496dd9c9275a467494d3f6b971347d45b5fe31ff9a2840106fd360a8cff",
    ),
    "librmm_cu13-26.10.0-py3-none-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "5f/03/965fcc98b0bc72020244e8e820242b05ea11c64686e04a0db9fc174177e0",
        "6cd881bead5fd09cbeef17d64ff0f93bf39596401a0decbd74bce452e2b27a38",
    ),
    "librmm_cu13-26.10.0-py3-none-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "3f/cd/e5c881f2cdff75cce4bfd1657f86987c030db9d8d9beb7f0542862bdd6a2",
        "39edcc7396f5291e95331089909b1e13e445fa2dbd4e7323992fb29fb04a5a1b",
    ),
    "librmm_cu13-26.8.0-py3-none-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "84/c9/de9ddc32ccdbf0e580c5f9e122b274ca6e52c8cfcf882d6fdda0451934d2",
        "291579acbda638a6588bcd6d3b028ab90fc76c05c939864b5ee21c255946ccd3",
    ),
    "librmm_cu13-26.8.0-py3-none-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "a0/b6/694ca2f1144ad0de4a66595cbf92c3af677941257c56b8e7c1aa4e5b4b94",
        "b99105380532b1176c29ddaf115a4ed38a1c8004e2a12372469cb6dac9b47a24",
    ),
    "rapids_logger-0.2.3-py3-none-manylinux_2_26_aarch64.manylinux_2_28_aarch64.whl": (
        "80/ed/ba6a37af075e6c65addaaa5b9cd9668d818f738ae30493d63965713ab54a",
        "119a0391a6965b773dc0e48c35e3872585e69418aedbc8b618ac2bf63ae12e28",
    ),
    "rapids_logger-0.2.3-py3-none-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl": (
        "69/b6/139d9df6d0f7bd289a9a6286cecfff999e41c36865515d7fdb56b7b32a14",
        "7fe67ef4049c5d8ba6154746325dcf7cc0f327f0efa8f2611fc8f64e67510f60",
    ),
    "rapids_logger-0.3.0-py3-none-manylinux_2_26_aarch64.manylinux_2_28_aarch64.whl": (
        "68/a2/2761d3ba39b18151f4e0b2d4e3480856c69ab1b439d8e530512ad618e6c2",
        "6ca9359d6187934f93e0bbadaa1bd5af72e567e536d41227192d39967125ef32",
    ),
    "rapids_logger-0.3.0-py3-none-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl": (
        "68/3a/78f6245eefe6654b7ec2c8e92f168ee63ec4cfb69c10c4ca71dbeffd9aff",
        "9d9094dd241c4e0f2d0c3bad448871e62f9b915e1ef65db41b0a1cf4473b1066",
    ),
    "rmm_cu12-26.10.0-cp311-abi3-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "ff/90/02e8125c4843df652435fa98181e72e63685ca2b631415451c10c9bafb29",
        "9855eddef4443527af45d55dfd564684e4fa2f38001854bdf044677c5d7c8abc",
    ),
    "rmm_cu12-26.10.0-cp311-abi3-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "ed/36/5a00841d8b8e621da53327b01ea03bbf9c8efcd90833c3f1c314e8f0023c",
        "59e7cdf116d5a92aa986abc73cd876eb1dd6c43f2df216773dcacca05cd04b85",
    ),
    "rmm_cu12-26.8.0-cp311-abi3-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "7a/e8/e26445d0cda987a52381acec35692598ccc1b8274d04627b61ec0d3bb738",
        "1669cdfedad8c3e086e6d7fdb09dda2cb0961ef83ff3e8215c68df87361f547d",
    ),
    "rmm_cu12-26.8.0-cp311-abi3-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "60/cb/b30ce35470511ef6a129aa3c517922e10d24258346e548d5fb28b79ca8c0",
        "f8197ed79fc191b39ed2f4c33c4edfc5d6a2b2d9f918630cdd5e4b72582a51d4",
    ),
    "rmm_cu13-26.10.0-cp311-abi3-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "f0/55/0d5fade8f7abdd0d80a65ec8e7679930fcfc3db53536809531b9b7498c22",
        "c15b9e3632f713e49912895ec3bc22d4cfb56fb6e9bddb21a635001dd9901322",
    ),
    "rmm_cu13-26.10.0-cp311-abi3-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "0b/29/a9331c3148d80f7aa4cd9a041494125f2c3e1a2060df554649fdc7e773c4",
        "93b82fc2a9e7ff3de4a872db864c90badbd32ac6a50536c02767a782b87e2cd8",
    ),
    "rmm_cu13-26.8.0-cp311-abi3-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "ba/1e/fe0dc548034a480725c3064e21e867ceb71c63e8688512de65f4e46d3398",
        "d2f833a9c5a132941927d883da674f46da23074ea1bfde2aea7c00d005929042",
    ),
    "rmm_cu13-26.8.0-cp311-abi3-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "33/5a/8146d352b3232a637f2055b27462a7d08a7ed3698d2092bc7cd9f21982a0",
        "cf696080ee307d9067eb3e283f0bab84aef82302dcd844ad98229025ef0ff058",
    ),
}

# The release of rapids-logger that each of rmm's is linked to.
RMM_OF_LOGGER = {"0.2.3": "26.8.0", "0.3.0": "26.10.0"}


class PyRmmWheels(WheelPackage):
    """RAPIDS's manager of GPU memory, with librmm and rapids-logger, from the published wheels. It
    needs the driver and no toolkit. Spack's own py-rmm is too old."""

    homepage = "https://github.com/rapidsai/rmm"

    import_modules = ["rmm"]

    license("Apache-2.0")

    variant("cuda_major", default="12", values=("12", "13"), description="The wheels' flavour")

    # A version has one source, whatever the host. What gets installed are its three resources.
    for _file in WHEELS:
        _project, _release = _file.split("-")[:2]
        _machine = machine_of(_file)
        if (_project, _machine) == ("rmm_cu12", "x86_64"):
            version(_release, **wheel(WHEELS, _file))
        _when = f"@={_release} cuda_major={_project[-2:]}"
        if _project == "rapids_logger":
            _when = f"@={RMM_OF_LOGGER[_release]}"
        resource(
            name=_project,
            destination="wheels",
            placement=_project,
            when=f"{_when} target={_machine}:",
            **wheel(WHEELS, _file),
        )

    requires("platform=linux", msg="These wheels are for Linux only")
    requires("target=x86_64:", "target=aarch64:", msg="These wheels are for x86_64 and aarch64")

    with default_args(type=("build", "run")):
        depends_on("python@3.11:")
        depends_on("py-numpy@2")
        # For cuda.bindings.
        depends_on("py-cuda-core-wheels cuda_major=12", when="cuda_major=12")
        depends_on("py-cuda-core-wheels cuda_major=13", when="cuda_major=13")

    def install(self, spec: Any, prefix: Any) -> None:
        self.install_wheels(self.resource_wheels)
