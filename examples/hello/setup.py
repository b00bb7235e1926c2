from setuptools import Extension, setup
from ucx_tools.build import build_ext, extension_args

setup(
    name="hello-ucx",
    version="1.0",
    ext_modules=[Extension("hello_ucx", ["hello_ucx.pyx"], **extension_args("ucx"))],
    cmdclass={"build_ext": build_ext},
)
