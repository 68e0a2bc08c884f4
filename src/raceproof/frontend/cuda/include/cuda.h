// Clang's prelude includes cuda.h and nvcc's does not, so `#if CUDA_VERSION >= 9000` is false in a file that forgets to.
// This is the alias by which the user's code sees CUDA_VERSION (nvcc_view.py). prelude.h takes it away again.
#include_next <cuda.h>

#ifndef _RDA_VERSION
#define _RDA_VERSION CUDA_VERSION
#endif
