# SPDX-License-Identifier: BSD-3-Clause

from typing import Any

from spack.package import *
from spack.pkg.ucxpy.py_distributed_ucxx import WheelPackage, machine_of, wheel

# Each wheel's directory on PyPI, and its checksum.
WHEELS = {
    "cuda_bindings-12.9.11-cp311-cp311-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "b4/3b/dc4248c7b725041396d40dd7db4064fcaffc94523b8f6fcdd75c7de03a4f",
        "53c249573fade93529973adf34bd3f3a091785fae856ed3ded8b82f8d41e3f87",
    ),
    "cuda_bindings-12.9.11-cp311-cp311-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "f1/cf/2147824a1e008c6c70003bc4622b38cf8c56d6a308c2a81d4ab5578c93a2",
        "b1c90cb8d8612079524e32b6853bff12c40f178ef416359fae94091cead21988",
    ),
    "cuda_bindings-12.9.11-cp312-cp312-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "e6/07/6ed9adde0d91573e4397a597ca6ebc0cbb5ce7afab7ba857e8e99db87629",
        "2188d81b9c3a495691503bc527e018419a9c7ed8b822b2c02d2e0721da55348c",
    ),
    "cuda_bindings-12.9.11-cp312-cp312-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "ad/b1/b7419d88a8de1ea9c0ff112b82ad58171614b19fc8304e81e53e2a34a364",
        "81c2cca411b119d80c0e820bf4436dadd45c322ee8a01406de82e0d9dc3c9c03",
    ),
    "cuda_bindings-12.9.11-cp313-cp313-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "52/1f/7f2414a2c02f1d74f610a24843af57d0e348d1da942d73dd20bddb0fe710",
        "ab4344aa69141879e072f6e4d30a0bb2d0d6cbd7cbfe67a2b585bad527adec77",
    ),
    "cuda_bindings-12.9.11-cp313-cp313-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "66/af/b2eee1346d198f9a2722f2316fe33f52b2b8188c5d252396d3eed9f8a488",
        "eaeb24634aed297b21ed3dade3afad6070f081ecf580b7bd02fc1cd23aa1a667",
    ),
    "cuda_bindings-12.9.11-cp314-cp314-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "bc/a6/ccde55ab005c2e629b300bc3e0fc43aedbccf384951ee3dae4dba40c3be7",
        "94ab46323a074eae38c1150d64875f59279a38b80f4406be89c55fe36e473b5e",
    ),
    "cuda_bindings-12.9.11-cp314-cp314-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "9b/63/c61f0e1f0a2c9d6a169cdc9157505a4178f26ded3a0493dd674393cab017",
        "5b621aef506f5777d54860a0251f24541d05916a6011b73fa4b076e0875ae8fd",
    ),
    "cuda_bindings-13.5.1-cp311-cp311-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "dd/4c/55740a55de40c489b337dd52001786738b9466dbc9a2c914c6ca22b00545",
        "4b9d751665e4b9ab5e3a37b6499b8e0114d238456b0d111f71074b84541f468d",
    ),
    "cuda_bindings-13.5.1-cp311-cp311-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "15/8a/705cae21c7bc42829a0bd60bdaaa9237ba3d2f20c2a4021e03e8c7c1c0ef",
        "004b615a69fd07eca12f3dcf8a934bbbbd77bb76c5c3b2c3b938b87e13c88676",
    ),
    "cuda_bindings-13.5.1-cp312-cp312-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "03/ed/cebf3832661094e57804f4bb98cccbf756978a12d748f02dacb03f79f786",
        "956b02834f51bbc18149f1b064ec494027bd30af164cbedcb2f836958ef36ddc",
    ),
    "cuda_bindings-13.5.1-cp312-cp312-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "84/66/e9c8ab43f7ebeeb0dadf575f76d3a277b7b52157c88c0e1e74a0d9a61611",
        "fb2dc7ec757658eaa49cabb6cc940fef6c52e896dfd1c26e13f34f389240e31b",
    ),
    "cuda_bindings-13.5.1-cp313-cp313-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "04/0a/05a4f5e2b81838419b77c97f6d6d9de706d5461f25dcd3063ad4bd5b95fb",
        "b69a347ba7b5e16e8a300d1b85754f0d6990e7d71654b3ca3cbec230713ce091",
    ),
    "cuda_bindings-13.5.1-cp313-cp313-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "ce/bf/43345ee5fd5c517e3f007dcdbd92cdb897b18cd23f3980e9802e49922c48",
        "25aaf2c2fdd5ea901e6af1db09eb7e7b18d9829ba12ffcdbbee1f7023d75285d",
    ),
    "cuda_bindings-13.5.1-cp314-cp314-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "4b/74/e4b8a077144f3a21fd693f91db06de25c932bc96fcd9ef0818d1fbbd1a60",
        "47eb037d2f4091a35722978a0787513702cdffdcecf8646f4829331fdae029fb",
    ),
    "cuda_bindings-13.5.1-cp314-cp314-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "a2/d2/552682a6999bd5d9f0593e80a27bb8537315d902a43931362089f10a7388",
        "8a427799890c94b94ad919d9d752ada2228a33f939bb89314616219b07aee80d",
    ),
    "cuda_core-1.3.1-cp311-cp311-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "9e/46/b208b11fbc93693a89aefafdf2e42668db2353b10acd60ce48a98d82662d",
        "30d4a0e2b8859b05a70f4f2b0b3acb050d391fa669f6960c0ef9d658d843054f",
    ),
    "cuda_core-1.3.1-cp311-cp311-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "a3/80/678477f86b9bd137e8cf2a148a11705eb97e365df33ab8f0286b5d37a501",
        "6a412d94cf1290747ba5aef6a7c2f2ec7069c9a1f52f08a99123a3a12527119e",
    ),
    "cuda_core-1.3.1-cp312-cp312-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "7b/8e/81b302f48180519ca8b095ac31c79a00508f4c7f1b27b4eb005e95055f96",
        "7461cd981e1ac4f942f15560a79f74a1320957e3d052a499fa931a662826d643",
    ),
    "cuda_core-1.3.1-cp312-cp312-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "85/b3/e6fd847fd26ca09e8c655a2328bca6ae70c3e2c28a6e43a42872ecf1bfa2",
        "20860d7953dcdf8c01c649f0b3f89d06b0d8ecd20937075f35df61e75af597f5",
    ),
    "cuda_core-1.3.1-cp313-cp313-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "20/7a/aadf861c1d75cd604243ff1b5f8a439f9281ee7dc3794d35495ad64f9d40",
        "1aa46fa42d9cff50eb2f141fb92bcdecd9f7c4ed661b1b1654348610b2d81fdb",
    ),
    "cuda_core-1.3.1-cp313-cp313-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "51/1e/eb6a8d601143f2b6f1ef7e4d988920ac9ade7e4ec5c32a8498093cdec662",
        "22ae812e5cf8e971c3a976637182a6f050eaa59efe783cdc6f5d9b71278084f8",
    ),
    "cuda_core-1.3.1-cp314-cp314-manylinux_2_24_aarch64.manylinux_2_28_aarch64.whl": (
        "41/86/ca42fc890c8db7b15a135333092b3d7373d24fff4e4dac85ec0a574e86bd",
        "8c36aa82e5d29012c997af9e68cff0d5a6f56273d494d0adaf9130ab13c2aec9",
    ),
    "cuda_core-1.3.1-cp314-cp314-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": (
        "21/62/bded3114bbae28fea78cb2f270ab088ed8eb1a31435b5995454643d07027",
        "8f5dff7210a49638afee8e2151a1736476d00ae21bf8fba32913162e013c9402",
    ),
    "cuda_pathfinder-1.10.2-py3-none-any.whl": (
        "57/a1/f429c98a636585afdbfdbcc54b60572b5f355326e2e4d4137640d4fa8bb3",
        "8852df4715c81592b3eda8aa51dc5c1303116507eda5f4e0250305628ae8c8af",
    ),
}


class PyCudaCoreWheels(WheelPackage):
    """cuda.core, with cuda.bindings, from NVIDIA's wheels. UCXX and dask-cuda need it for GPU
    buffers. It needs the driver and no toolkit. Spack's own py-cuda-core is too old."""

    homepage = "https://github.com/NVIDIA/cuda-python"

    import_modules = ["cuda.core"]

    license("Apache-2.0 AND LicenseRef-NVIDIA-SOFTWARE-LICENSE")

    # cuda-core's version. The source is the one wheel that suits every host.
    version("1.3.1", **wheel(WHEELS, "cuda_pathfinder-1.10.2-py3-none-any.whl"))

    variant("cuda_major", default="12", values=("12", "13"), description="The wheels' flavour")

    for _file in [_name for _name in WHEELS if "manylinux" in _name]:
        _project, _release, _python = _file.split("-")[:3]
        _machine = machine_of(_file)
        _flavour = f"cuda_major={_release[:2]}" if _project == "cuda_bindings" else ""
        resource(
            name=_project,
            destination="wheels",
            placement=_project,
            when=f"{_flavour} target={_machine}: ^python@3.{_python[3:]}",
            **wheel(WHEELS, _file),
        )

    requires("platform=linux", msg="These wheels are for Linux only")
    requires("target=x86_64:", "target=aarch64:", msg="These wheels are for x86_64 and aarch64")

    with default_args(type=("build", "run")):
        depends_on("python@3.11:3.14")
        depends_on("py-numpy")
        depends_on("py-cuda-pathfinder@1.4.2:")

    def install(self, spec: Any, prefix: Any) -> None:
        wheels = self.resource_wheels
        # A spec that was solved before that package existed holds its own copy.
        if not spec.dependencies("py-cuda-pathfinder"):
            wheels.append(self.stage.archive_file)
        self.install_wheels(wheels)
