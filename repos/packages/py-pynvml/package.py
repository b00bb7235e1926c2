# SPDX-License-Identifier: BSD-3-Clause

from typing import Any, List

from spack.package import *

# Passes with or without a driver: NVML either counts the GPUs or raises its own error.
NVML_PROBE = """
import pynvml
try:
    pynvml.nvmlInit()
except pynvml.NVMLError as error:
    print("No usable GPU driver:", error)
else:
    print("GPUs:", pynvml.nvmlDeviceGetCount())
    pynvml.nvmlShutdown()
"""


class PyPynvml(PythonPackage):
    """Python access to the NVIDIA Management Library. Up to 11 it holds the bindings;
    from 12 it holds utilities only and takes the bindings from py-nvidia-ml-py."""

    homepage = "https://github.com/gpuopenanalytics/pynvml"
    pypi = "pynvml/pynvml-12.0.0.tar.gz"

    license("BSD-3-Clause")

    version("13.0.1", sha256="1245991d9db786b4d2f277ce66869bd58f38ac654e38c9397d18f243c8f6e48f")
    version("12.0.0", sha256="299ce2451a6a17e6822d6faee750103e25b415f06f59abb8db65d30f794166f5")
    version("11.5.3", sha256="183d223ae487e5f00402d8da06c68c978ef8a9295793ee75559839c6ade7b229")
    # The builtin py-fairscale pins this one, and this recipe hides Spack's own.
    version("8.0.4", sha256="c8d4eadc648c7e12a3c9182a9750afd8481b76412f83747bcc01e2aa829cde5d")

    with default_args(type="build"):
        depends_on("py-setuptools")
        # Older ones ignore [project], and install an empty "UNKNOWN" without an error.
        depends_on("py-setuptools@61:", when="@12:")
        # setup.py imports setuptools.command.editable_wheel.
        depends_on("py-setuptools@64:", when="@13:")

    with default_args(type=("build", "run")):
        depends_on("python@3.6:")
        depends_on("python@3.9:", when="@12:")
        # The vendored versioneer uses configparser calls that Python 3.12 removed.
        depends_on("python@:3.11", when="@:11.5.0")
        depends_on("py-nvidia-ml-py@12:", when="@12:")
        depends_on("py-nvidia-ml-py@:12", when="@12")

    @property
    def import_modules(self) -> List[str]:
        return ["pynvml", "pynvml.smi" if self.spec.satisfies("@:11.5.0") else "pynvml_utils"]

    def setup_build_environment(self, env: Any) -> None:
        # --test=root imports what was installed, and Spack adds only the dependencies.
        env.prepend_path("PYTHONPATH", python_platlib)

    # Under this name, because Spack 0.23 runs no other for --test=root.
    def test_imports(self) -> None:
        """The modules import, and NVML counts the GPUs or reports that there is no driver"""
        super().test_imports()
        with test_part(self, "test_imports_nvml", purpose="start NVML", work_dir="spack-test"):
            python("-c", NVML_PROBE)
