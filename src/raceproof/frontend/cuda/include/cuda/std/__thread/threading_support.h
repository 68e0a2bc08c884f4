// libcu++ waits in a loop that counts its rounds, reads the clock and sleeps. A wait with no time limit means the
// same without them, and then no address or branch depends on a clock.
#pragma once
#pragma clang system_header

#define __cccl_thread_poll_with_backoff __raceproof_poll_with_limit
#include_next <cuda/std/__thread/threading_support.h>
#undef __cccl_thread_poll_with_backoff

_LIBCUDACXX_BEGIN_NAMESPACE_STD

template <class Test> __host__ __device__ bool __cccl_thread_poll_with_backoff(Test &&test) {
    while (!test()) {}
    return true;
}

template <class Test> __host__ __device__ bool __cccl_thread_poll_with_backoff(Test &&test, chrono::nanoseconds limit) {
    return __raceproof_poll_with_limit(test, limit);
}

_LIBCUDACXX_END_NAMESPACE_STD
