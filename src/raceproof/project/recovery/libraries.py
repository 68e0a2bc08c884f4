"""What raceproof knows of common libraries: their headers, the macros that they define, and where they are installed.

Knowing a missing header's library limits the doubt that it casts: `mpi.h` may define `MPI_VERSION`, but not `TILE`.
Some libraries also have a stand-in, a small header of ours with enough for kernels and their launches.
"""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from raceproof.core.observations import observed

STAND_INS = Path(__file__).parent.parent / "include"


class Library(NamedTuple):
    name: str
    headers: str  # a pattern for their names
    macros: str  # a pattern for the macros that they may define
    stand_in: str | None = None


TORCH = Library(
    "torch",
    r"(torch|ATen|c10|THC?|pybind11)/.*|Python\.h",
    r"(TORCH|AT|C10|CAFFE2|THC?|PYBIND11|PY)_.*",
    "raceproof/torch.h",
)
_LIBRARIES = (
    TORCH,
    Library("cuBLAS", r"cublas(_v2|_api|Lt|Xt)?\.h", r"CUBLAS.*", "raceproof/cuda_libraries.h"),
    Library("cuFFT", r"cufft(Xt|w)?\.h", r"CUFFT.*", "raceproof/cuda_libraries.h"),
    Library("cuSPARSE", r"cus(parse|olver)\w*\.h", r"CUS(PARSE|OLVER).*", "raceproof/cuda_libraries.h"),
    Library("cuDNN", r"cudnn\w*\.h", r"CUDNN.*", "raceproof/cuda_libraries.h"),
    Library("NCCL", r"nccl\.h", r"NCCL.*", "raceproof/cuda_libraries.h"),
    Library("CuPy", r"cupy/complex\.cuh", r"CUPY_.*", "raceproof/cupy_complex.h"),
    Library("cuRAND", r"curand\w*\.h", r"CURAND.*"),
    Library("NVIDIA's tools", r"nvtx3/.*|nvToolsExt\w*\.h|nv(ml|rtc|jpeg)\.h|cuda_?[pP]rofiler\w*\.h", r"NV[A-Z]+_.*"),
    Library("NPP", r"npp\w*\.h", r"NPP.*"),
    Library("CUTLASS", r"(cutlass|cute)/.*", r"(CUTLASS|CUTE)_.*"),
    Library("MPI", r"mpi\.h", r"(O?MPI|OPEN_MPI).*"),
    Library("OpenMP", r"omp\.h", r"K?OMP.*"),
    Library("OpenGL", r"(GL|GLES\d?|EGL|GLFW|GLUT|OpenGL|glad|KHR)/.*", r"(E?GL|GLFW|GLEW|GLUT|GLX|FREEGLUT)(_.*)?"),
    Library("Vulkan", r"vulkan/.*", r"(VK|VULKAN)_.*"),
    Library("a window system", r"(X11|SDL\d?)/.*|SDL\.h|(?i:windows\.h|conio\.h|d3d\w*\.h)", r"(SDL_|WIN|D3D).*"),
    Library("OpenCV", r"opencv2?/.*", r"(CV|OPENCV|HAVE)_.*"),
    Library("Boost", r"boost/.*", r"BOOST_.*"),
    Library("GoogleTest", r"g(test|mock|log|flags)/.*", r"G(TEST|MOCK|LOG|FLAGS)_.*"),
    Library("a file format", r"(hdf5\w*|H5\w+|netcdf|zlib|png|jpeglib|tiffio)\.h", r"(H5|NC_|Z_|ZLIB|PNG|JPEG|TIFF).*"),
    Library("FFTW", r"fftw3.*", r"FFTW_.*"),
    Library("BLAS", r"(cblas|lapacke?|mkl\w*)\.h|gsl/.*", r"(CBLAS|OPENBLAS|LAPACK|MKL|INTEL_MKL|GSL)_.*"),
    Library("PETSc", r"petsc\w*\.h", r"PETSC_.*"),
    Library("Eigen", r"(eigen3/|unsupported/)?Eigen/.*", r"EIGEN_.*"),
    Library("GLM", r"glm/.*", r"GLM_.*"),
    Library("TensorRT", r"Nv(Infer|OnnxParser)\w*\.h", r"(NV_TENSORRT|TRT)_.*"),
    Library("NVSHMEM", r"nvshmemx?\.h", r"NVSHMEM.*"),
    Library("MATLAB", r"mex\.h|gpu/mxGPUArray\.h", r"M(E?X|ATLAB)_.*"),
    Library("a binding to Python", r"(numpy|nanobind)/.*", r"(NPY|NB|PY)_.*"),
    Library("a helper for text", r"(fmt|spdlog|nlohmann|yaml-cpp)/.*", r"(FMT|SPDLOG|NLOHMANN|JSON|YAML)_.*"),
)
# Each adds to its library's stand-in.
FURTHER_STAND_INS = {
    "ATen/cuda/detail/KernelUtils.h": "raceproof/torch_loops.h",
    "ATen/cuda/DeviceUtils.cuh": "raceproof/torch_warps.h",
    "ATen/cuda/NumericLimits.cuh": "raceproof/torch_limits.h",
}


# Names that C++ or CUDA has given one meaning, by the header that declares them.
_STANDARD_NAMES = {
    "cuda_fp16.h": r"(__)?half2?|__(float|half|low|high)\w*2\w*(half|float)\w*|__h(add|sub|mul|fma|div)2?",
    "cuda_bf16.h": r"(__)?nv_bfloat162?",
    "cuComplex.h": r"(make_)?cu(Float|Double)?Complex",
    "curand_kernel.h": r"curand(State\w*|_init|_uniform|_normal)",
    "math_constants.h": r"CUDART_(INF|NAN|PI)(_F)?",
    "cooperative_groups.h": r"cooperative_groups",
    "cub/cub.cuh": r"cub",
    "cstdint": r"u?int(8|16|32|64|ptr)_t|U?INT(8|16|32|64)_M(AX|IN)",
    "cfloat": r"(FLT|DBL)_(MAX|MIN|EPSILON)",
    "vector": r"std::(vector|string|min|max|swap|pair|tuple|array|numeric_limits)",
}


def standard_header(name: str) -> str | None:
    return next((header for header, names in _STANDARD_NAMES.items() if re.fullmatch(names, name)), None)


def library_of(header: str) -> Library | None:
    return next((library for library in _LIBRARIES if re.fullmatch(library.headers, header)), None)


def _package_folders(root: str | None) -> list[Path]:
    """Those of this Python, of the active environment, and of one that the project keeps."""
    prefixes = [Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    prefixes += [Path(root, name) for name in (".venv", "venv")] if root else []
    environments = [folder for prefix in prefixes for folder in sorted(prefix.glob("lib/python3*/site-packages"))]
    return [*environments, *(Path(folder) for folder in sys.path if folder)]


def installed_torch(root: Path | None) -> tuple[str, ...]:
    return _installed_torch(str(root) if root else None)


def installed_cuda_folder(header: str, root: Path | None) -> str | None:
    return _installed_cuda_folder(header, str(root) if root else None)


@observed
def _installed_torch(root: str | None) -> tuple[str, ...]:
    """The include folders of an installed torch, found without importing it."""
    import sysconfig

    for packages in _package_folders(root):
        include = packages / "torch/include"
        if (include / "ATen").is_dir():
            return (str(include), str(include / "torch/csrc/api/include"), sysconfig.get_path("include"))
    return ()


@observed
def _installed_cuda_folder(header: str, root: str | None) -> str | None:
    """The include folder of a toolkit or of one of NVIDIA's wheels that has the header."""
    homes = [os.environ[name] for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)] or ["/usr/local/cuda"]
    folders = [Path(home, "include") for home in homes]
    if prefix := os.environ.get("CONDA_PREFIX"):
        folders.append(Path(prefix, "targets/x86_64-linux/include"))
    for packages in _package_folders(root):
        folders += sorted(packages.glob("nvidia/*/include"))
        folders += [packages / "cutlass_library/source" / each for each in ("include", "tools/util/include")]
    return next((str(folder) for folder in folders if os.path.isfile(folder / header)), None)
