// What nvcc declares in every file.
#pragma once
#pragma clang system_header

#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 9
#define __CUDACC_VER_BUILD__ 86

#include <__clang_cuda_runtime_wrapper.h>

#include <assert.h>
#include <stdio.h>
