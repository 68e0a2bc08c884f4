// Stands in for the headers of cuBLAS, cuFFT, cuSPARSE, cuDNN and NCCL. Kernels see only their number types.
#pragma once
#pragma clang system_header

#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <library_types.h>
#include <stdint.h>

// The release that goes with the bundled CUDA headers.
#define CUBLAS_VER_MAJOR 12
#define CUBLAS_VER_MINOR 9
#define CUBLAS_VERSION 120900

typedef float cufftReal;
typedef double cufftDoubleReal;
typedef cuComplex cufftComplex;
typedef cuDoubleComplex cufftDoubleComplex;
typedef int cufftHandle;

typedef struct cublasContext *cublasHandle_t;
typedef struct cublasLtContext *cublasLtHandle_t;
typedef struct cusparseContext *cusparseHandle_t;
typedef struct cudnnContext *cudnnHandle_t;
typedef struct ncclComm *ncclComm_t;

// The commonest calls, since each round of recovery costs a compilation.
enum cublasStatus_t { CUBLAS_STATUS_SUCCESS };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasMath_t { CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 };
enum cublasComputeType_t { CUBLAS_COMPUTE_16F = 64, CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_32F_FAST_TF32 = 77 };
enum cufftResult { CUFFT_SUCCESS };
enum cufftType { CUFFT_R2C = 42, CUFFT_C2R = 44, CUFFT_C2C = 41, CUFFT_D2Z = 106, CUFFT_Z2D = 108, CUFFT_Z2Z = 105 };
enum { CUFFT_FORWARD = -1, CUFFT_INVERSE = 1 };

extern "C" {
const char *cublasGetStatusString(...);
cublasStatus_t cublasCreate(...), cublasDestroy(...), cublasLtCreate(...), cublasLtDestroy(...), cublasSetStream(...),
    cublasSetMathMode(...), cublasSetWorkspace(...), cublasSgemm(...), cublasHgemm(...),
    cublasDgemm(...), cublasSgemv(...), cublasSgemmStridedBatched(...),
    cublasSgemmBatched(...), cublasGemmEx(...), cublasGemmStridedBatchedEx(...), cublasGemmBatchedEx(...);
cufftResult cufftPlan1d(...), cufftPlan2d(...), cufftPlan3d(...), cufftPlanMany(...), cufftSetStream(...),
    cufftDestroy(...), cufftExecC2C(...), cufftExecR2C(...), cufftExecC2R(...), cufftExecZ2Z(...), cufftExecD2Z(...),
    cufftExecZ2D(...);
}
