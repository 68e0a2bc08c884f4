// The scalar types, accessors and helpers of torch that kernels use.
#pragma once
#pragma clang system_header

#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__
#define C10_HOST __host__
#define C10_ALWAYS_INLINE inline
#define C10_RESTRICT __restrict__
#define C10_UNUSED
#define C10_WARP_SIZE 32
#define C10_LIKELY(condition) (condition)
#define C10_UNLIKELY(condition) (condition)
#define C10_LAUNCH_BOUNDS_0
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__((threads) <= 1024 ? (threads) : 256)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) C10_LAUNCH_BOUNDS_1(threads)
#define CUDA_KERNEL_ASSERT(condition) assert(condition)

#define RACEPROOF_ARITHMETIC(T, op)                                                                                    \
  C10_HOST_DEVICE inline T operator op(const T &a, const T &b) { return float(a) op float(b); }                        \
  C10_HOST_DEVICE inline T &operator op##=(T &a, const T &b) { return a = a op b; }                                    \
  C10_HOST_DEVICE inline float &operator op##=(float &a, const T &b) { return a op## = float(b); }                     \
  RACEPROOF_MIXED(T, op, float, float) RACEPROOF_MIXED(T, op, double, double)                                          \
  RACEPROOF_MIXED(T, op, int, T) RACEPROOF_MIXED(T, op, int64_t, T)
#define RACEPROOF_MIXED(T, op, Other, Result)                                                                          \
  C10_HOST_DEVICE inline Result operator op(T a, Other b) { return Result(a) op Result(b); }                           \
  C10_HOST_DEVICE inline Result operator op(Other a, T b) { return Result(a) op Result(b); }
#define RACEPROOF_SHORT_FLOAT(T, Native, narrow, widen)                                                                \
  struct alignas(2) T {                                                                                                \
    unsigned short x;                                                                                                  \
    struct from_bits_t {};                                                                                             \
    C10_HOST_DEVICE static constexpr from_bits_t from_bits() { return {}; }                                            \
    T() = default;                                                                                                     \
    C10_HOST_DEVICE constexpr T(unsigned short bits, from_bits_t) : x(bits) {}                                         \
    C10_HOST_DEVICE T(float value) : x(Native##_raw(narrow(value)).x) {}                                               \
    C10_HOST_DEVICE T(const Native &value) : x(Native##_raw(value).x) {}                                               \
    C10_HOST_DEVICE operator float() const { return widen(native()); }                                                 \
    C10_HOST_DEVICE operator Native() const { return native(); }                                                       \
    C10_HOST_DEVICE Native native() const { return Native(Native##_raw{x}); }                                          \
  };                                                                                                                   \
  C10_HOST_DEVICE inline T operator-(const T &a) { return -float(a); }                                                 \
  RACEPROOF_ARITHMETIC(T, +) RACEPROOF_ARITHMETIC(T, -) RACEPROOF_ARITHMETIC(T, *) RACEPROOF_ARITHMETIC(T, /)          \
  RACEPROOF_COMPARISON(T, <) RACEPROOF_COMPARISON(T, >) RACEPROOF_COMPARISON(T, <=) RACEPROOF_COMPARISON(T, >=)        \
  RACEPROOF_COMPARISON(T, ==) RACEPROOF_COMPARISON(T, !=)
// Torch turns CUDA's own operators for these types off; here an exact match wins over them.
#define RACEPROOF_COMPARISON(T, op)                                                                                    \
  C10_HOST_DEVICE inline bool operator op(const T &a, const T &b) { return float(a) op float(b); }                     \
  template <class U, std::enable_if_t<std::is_arithmetic<U>::value, int> = 0>                                          \
  C10_HOST_DEVICE bool operator op(const T &a, U b) { return float(a) op b; }                                          \
  template <class U, std::enable_if_t<std::is_arithmetic<U>::value, int> = 0>                                          \
  C10_HOST_DEVICE bool operator op(U a, const T &b) { return a op float(b); }

namespace c10 {
RACEPROOF_SHORT_FLOAT(Half, __half, __float2half, __half2float)
RACEPROOF_SHORT_FLOAT(BFloat16, __nv_bfloat16, __float2bfloat16, __bfloat162float)
}  // namespace c10

#define RACEPROOF_LIMITS(T, least, greatest, unit, infinite, nan)                                                      \
  template <> class numeric_limits<T> {                                                                                \
   public:                                                                                                             \
    static constexpr bool is_specialized = true, is_signed = true, is_integer = false, has_infinity = true;            \
    static constexpr T min() { return T(least, T::from_bits()); }                                                      \
    static constexpr T max() { return T(greatest, T::from_bits()); }                                                   \
    static constexpr T lowest() { return T(0x8000 | greatest, T::from_bits()); }                                       \
    static constexpr T epsilon() { return T(unit, T::from_bits()); }                                                   \
    static constexpr T infinity() { return T(infinite, T::from_bits()); }                                              \
    static constexpr T quiet_NaN() { return T(nan, T::from_bits()); }                                                  \
  };
namespace std {
RACEPROOF_LIMITS(c10::Half, 0x0400, 0x7BFF, 0x1400, 0x7C00, 0x7E00)
RACEPROOF_LIMITS(c10::BFloat16, 0x0080, 0x7F7F, 0x3C00, 0x7F80, 0x7FC0)
}  // namespace std

namespace at {
using namespace c10;
using c10::BFloat16;
using c10::Half;

template <class T> struct OpMathType { using type = T; };
template <> struct OpMathType<Half> { using type = float; };
template <> struct OpMathType<BFloat16> { using type = float; };
template <class T> using opmath_type = typename OpMathType<T>::type;

template <class T, bool OnDevice> struct AccumulateType {
  using Wide = std::conditional_t<std::is_same<T, float>::value && !OnDevice, double, opmath_type<T>>;
  using type = std::conditional_t<std::is_integral<T>::value && !std::is_same<T, bool>::value, int64_t, Wide>;
};
template <class T, bool OnDevice> using acc_type = typename AccumulateType<T, OnDevice>::type;

template <class T> C10_HOST_DEVICE constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }
template <class T> C10_HOST_DEVICE constexpr T round_up(T a, T b) { return ceil_div(a, b) * b; }

template <class T> struct DefaultPtrTraits { typedef T *PtrType; };
template <class T> struct RestrictPtrTraits { typedef T *__restrict__ PtrType; };

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
struct TensorAccessor {
  T *data_;
  const Index *sizes_;
  const Index *strides_;
  C10_HOST_DEVICE Index size(Index dimension) const { return sizes_[dimension]; }
  C10_HOST_DEVICE Index stride(Index dimension) const { return strides_[dimension]; }
  C10_HOST_DEVICE T *data() const { return data_; }
  C10_HOST_DEVICE decltype(auto) operator[](Index i) const { return at(i, std::integral_constant<bool, N == 1>()); }
  C10_HOST_DEVICE T &at(Index i, std::true_type) const { return data_[strides_[0] * i]; }
  C10_HOST_DEVICE TensorAccessor<T, N - 1, Traits, Index> at(Index i, std::false_type) const {
    return {data_ + strides_[0] * i, sizes_ + 1, strides_ + 1};
  }
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
struct GenericPackedTensorAccessor {
  T *data_;
  Index sizes_[N];
  Index strides_[N];
  C10_HOST_DEVICE Index size(Index dimension) const { return sizes_[dimension]; }
  C10_HOST_DEVICE Index stride(Index dimension) const { return strides_[dimension]; }
  C10_HOST_DEVICE T *data() const { return data_; }
  C10_HOST_DEVICE decltype(auto) operator[](Index i) const {
    return TensorAccessor<T, N, Traits, Index>{data_, sizes_, strides_}[i];
  }
};
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, N, Traits, Index>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;

namespace cuda {
template <class T> C10_HOST_DEVICE constexpr T ATenCeilDiv(T a, T b) { return ceil_div(a, b); }
}  // namespace cuda
}  // namespace at

template <class T> C10_HOST_DEVICE constexpr T THCCeilDiv(T a, T b) { return at::ceil_div(a, b); }

__device__ inline c10::Half atomicAdd(c10::Half *address, c10::Half value) {
  return atomicAdd(reinterpret_cast<__half *>(address), value.native());
}
__device__ inline c10::BFloat16 atomicAdd(c10::BFloat16 *address, c10::BFloat16 value) {
  return atomicAdd(reinterpret_cast<__nv_bfloat16 *>(address), value.native());
}
__device__ inline void atomicAdd(int64_t *address, int64_t value) {
  atomicAdd(reinterpret_cast<unsigned long long *>(address), static_cast<unsigned long long>(value));
}
template <class T, class U> __device__ auto gpuAtomicAdd(T *address, U value) { return atomicAdd(address, T(value)); }
template <class T, class U> __device__ void gpuAtomicAddNoReturn(T *address, U value) { atomicAdd(address, T(value)); }
__device__ inline c10::Half __ldg(const c10::Half *address) { return *address; }
__device__ inline c10::BFloat16 __ldg(const c10::BFloat16 *address) { return *address; }

#undef RACEPROOF_ARITHMETIC
#undef RACEPROOF_MIXED
#undef RACEPROOF_SHORT_FLOAT
#undef RACEPROOF_COMPARISON
#undef RACEPROOF_LIMITS
