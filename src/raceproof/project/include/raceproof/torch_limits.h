// Stands in for ATen/cuda/NumericLimits.cuh. In other files its name could clash with that of the standard library.
#pragma once
#pragma clang system_header

#include "torch.h"

namespace at {
template <class T> struct numeric_limits {
  using Standard = std::numeric_limits<T>;
  C10_HOST_DEVICE static T lowest() { return Standard::lowest(); }
  C10_HOST_DEVICE static T max() { return Standard::max(); }
  C10_HOST_DEVICE static T lower_bound() { return Standard::has_infinity ? T(-Standard::infinity()) : lowest(); }
  C10_HOST_DEVICE static T upper_bound() { return Standard::has_infinity ? Standard::infinity() : max(); }
};
}  // namespace at
