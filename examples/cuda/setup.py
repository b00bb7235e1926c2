from setuptools import Extension, setup
from ucx_tools.build import build_ext

setup(
    name="hello-cuda",
    version="1.0",
    ext_modules=[Extension("hello_cuda", ["hello_cuda.pyx", "squares.cu"])],
    cmdclass={"build_ext": build_ext},
)
