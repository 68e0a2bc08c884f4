// GPUVerify's tests use cooperative groups without including them, and by the name that sync() had in a preview.
#pragma once
#pragma clang system_header

#include <cooperative_groups.h>

namespace cooperative_groups {
template <class Group> __device__ void synchronize(const Group &group) { group.sync(); }
}
