"""Builds `stylegan_kernels._C` where nvcc can. Without it the package still works, on Triton or plain PyTorch."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

MODE = os.environ.get("STYLEGAN_FAST_EXTENSION") or "auto"
if MODE not in ("auto", "require", "skip"):
    sys.exit(f"error: STYLEGAN_FAST_EXTENSION is {MODE!r}; choose auto, require or skip")

NVCC = os.environ.get("CUDACXX") or "nvcc"
NVCC_FLAGS = [
    "-shared",
    "-O3",
    "-std=c++17",
    "--threads=0",
    "-cudart=static",  # so that one build serves every PyTorch, whichever CUDA runtime that brings
    "-Xcompiler=-fPIC,-fvisibility=hidden",
    "-gencode=arch=compute_80,code=sm_80",
    "-gencode=arch=compute_86,code=sm_86",
    "-gencode=arch=compute_90a,code=sm_90a",
    "-gencode=arch=compute_90,code=compute_90",  # the driver compiles the PTX for later GPUs
]


class BuildWithNvcc(build_ext):
    def run(self) -> None:
        # If this build fails, an earlier one must not be taken for it.
        for extension in self.extensions:
            Path(self.get_ext_fullpath(extension.name)).unlink(missing_ok=True)
        super().run()

    def build_extension(self, extension: Extension) -> None:
        output = Path(self.get_ext_fullpath(extension.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        try:
            import pybind11

            includes = [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
            subprocess.run([NVCC, *NVCC_FLAGS, *includes, *extension.sources, "-o", output], check=True)
        except (ImportError, OSError, subprocess.CalledProcessError) as error:
            output.unlink(missing_ok=True)
            # setuptools turns this into a warning if the extension is optional.
            raise CompileError(f"{NVCC} could not build the CUDA kernels: {error}") from error


def in_csrc(*patterns: str) -> list[str]:
    return sorted(path.as_posix() for pattern in patterns for path in Path("csrc").glob(pattern))


kernels = Extension(
    "stylegan_kernels._C", in_csrc("*.cu", "*.cpp"), depends=in_csrc("*.h", "*.cuh"), optional=MODE != "require"
)

setup(
    # kernels/ is a source root: Hugging Face owns the import name `kernels`.
    packages=find_packages("kernels") + find_packages(include=["stylegan_fast*"]),
    package_dir={"stylegan_kernels": "kernels/stylegan_kernels", "stylegan_fast": "stylegan_fast"},
    ext_modules=[kernels] if MODE == "require" or (MODE == "auto" and shutil.which(NVCC)) else [],
    cmdclass={"build_ext": BuildWithNvcc},
)
