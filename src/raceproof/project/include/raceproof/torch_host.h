// Tensors, checks and dispatch, written for the reader of launches and never run.
// To that reader a `__raceproof_of_*` function depends on its arguments alone, and a `__raceproof_new` value on nothing.
#pragma once
#pragma clang system_header

extern "C" {
int64_t __raceproof_new() noexcept;
int64_t __raceproof_of_size(int64_t shape, int64_t dimension) noexcept;
int64_t __raceproof_of_stride(int64_t view, int64_t dimension) noexcept;
int64_t __raceproof_of_dim(int64_t shape) noexcept;
int64_t __raceproof_of_numel(int64_t shape) noexcept;
void *__raceproof_of_data(int64_t storage) noexcept;
[[noreturn]] void __raceproof_fail() noexcept;
}

namespace c10 {
using std::make_optional;
using std::nullopt;
using std::optional;

enum class ScalarType : int8_t {
  Byte, Char, Short, Int, Long, Half, Float, Double, ComplexHalf, ComplexFloat, ComplexDouble, Bool, BFloat16 = 15,
  Float8_e5m2 = 23, Float8_e4m3fn
};
enum class DeviceType : int8_t { CPU, CUDA };
enum class MemoryFormat : int8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
constexpr auto kByte = ScalarType::Byte, kUInt8 = kByte, kChar = ScalarType::Char, kInt8 = kChar,
               kShort = ScalarType::Short, kInt16 = kShort, kInt = ScalarType::Int, kInt32 = kInt,
               kLong = ScalarType::Long, kInt64 = kLong, kHalf = ScalarType::Half, kFloat16 = kHalf,
               kFloat = ScalarType::Float, kFloat32 = kFloat, kDouble = ScalarType::Double, kFloat64 = kDouble,
               kBool = ScalarType::Bool, kBFloat16 = ScalarType::BFloat16, kFloat8_e5m2 = ScalarType::Float8_e5m2,
               kFloat8_e4m3fn = ScalarType::Float8_e4m3fn;
constexpr auto kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;

// A device, a type or a set of options: nothing that bears on a launch.
struct Property {
  template <class... T> Property(const T &...) {}
  operator ScalarType() const { return ScalarType(__raceproof_new()); }
  template <class T> bool operator==(const T &) const { return __raceproof_new(); }
  template <class T> bool operator!=(const T &) const { return __raceproof_new(); }
  bool is_cuda() const { return __raceproof_new(); }
  bool is_cpu() const { return __raceproof_new(); }
  int index() const { return __raceproof_new(); }
  ScalarType scalarType() const { return *this; }
  Property type() const { return {}; }
  template <class... T> Property dtype(const T &...) const { return {}; }
  template <class... T> Property device(const T &...) const { return {}; }
  template <class... T> Property layout(const T &...) const { return {}; }
  template <class... T> Property requires_grad(const T &...) const { return {}; }
  template <class... T> Property memory_format(const T &...) const { return {}; }
  friend std::ostream &operator<<(std::ostream &stream, const Property &) { return stream; }
};
inline std::ostream &operator<<(std::ostream &stream, ScalarType) { return stream; }
using Device = Property;
using TensorOptions = Property;
using DeviceGuard = Property;
using OptionalDeviceGuard = Property;

struct IntArrayRef {
  int64_t shape;
  IntArrayRef(int64_t shape, std::nullptr_t) : shape(shape) {}
  IntArrayRef(const std::vector<int64_t> &) : shape(__raceproof_new()) {}
  template <class... T, class = std::enable_if_t<(std::is_arithmetic<T>::value && ...)>>
  IntArrayRef(T... sizes) : shape(__raceproof_new()) {
    int64_t dimension = 0;
    (assume_size(dimension++, sizes), ...);
  }
  int64_t operator[](int64_t dimension) const { return __raceproof_of_size(shape, dimension); }
  size_t size() const { return __raceproof_of_dim(shape); }
  std::vector<int64_t> vec() const;
  bool equals(IntArrayRef) const { return __raceproof_new(); }
  bool operator==(IntArrayRef) const { return __raceproof_new(); }
  bool operator!=(IntArrayRef) const { return __raceproof_new(); }
  friend std::ostream &operator<<(std::ostream &stream, IntArrayRef) { return stream; }

 private:
  // A size of -1 asks `view` to work it out.
  void assume_size(int64_t dimension, int64_t size) const {
    if (size != -1 && __raceproof_of_size(shape, dimension) != size) __raceproof_fail();
  }
};
using IntList = IntArrayRef;

namespace cuda {
struct CUDAStream {
  cudaStream_t stream() const { return cudaStream_t(__raceproof_new()); }
  operator cudaStream_t() const { return stream(); }
  void synchronize() const {}
};
using CUDAGuard = Property;
using OptionalCUDAGuard = Property;
using CUDAStreamGuard = Property;
inline CUDAStream getCurrentCUDAStream(int = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(int = -1) { return {}; }
inline int current_device() { return __raceproof_new(); }
}  // namespace cuda
}  // namespace c10

namespace at {
namespace cuda {
using namespace c10::cuda;
cudaDeviceProp *getCurrentDeviceProperties();
cublasHandle_t getCurrentCUDABlasHandle();
}  // namespace cuda

#define RACEPROOF_METHODS(result, ...)                                                                                 \
  template <class... T> Tensor result(const T &...) const { return __VA_ARGS__; }

struct Tensor {
  int64_t storage = __raceproof_new();
  int64_t shape = __raceproof_new();

  int64_t size(int64_t dimension) const { return __raceproof_of_size(shape, dimension); }
  int64_t stride(int64_t dimension) const { return __raceproof_of_stride(storage ^ shape, dimension); }
  int64_t dim() const { return __raceproof_of_dim(shape); }
  int64_t ndimension() const { return dim(); }
  int64_t numel() const { return __raceproof_of_numel(shape); }
  int64_t element_size() const { return __raceproof_new(); }
  IntArrayRef sizes() const { return {shape, nullptr}; }
  void *data_ptr() const { return __raceproof_of_data(storage); }
  template <class T> T *data_ptr() const { return static_cast<T *>(data_ptr()); }
  template <class T> T *data() const { return data_ptr<T>(); }
  template <class T = void> T *mutable_data_ptr() const { return data_ptr<T>(); }
  template <class T = void> const T *const_data_ptr() const { return data_ptr<T>(); }
  template <class T> T item() const { return T(__raceproof_new()); }

  bool defined() const { return __raceproof_new(); }
  bool is_cuda() const { return __raceproof_new(); }
  bool is_floating_point() const { return __raceproof_new(); }
  bool is_contiguous(MemoryFormat = {}) const { return __raceproof_new(); }
  int get_device() const { return __raceproof_new(); }
  ScalarType scalar_type() const { return Property(); }
  Property type() const { return {}; }
  Property dtype() const { return {}; }
  Property device() const { return {}; }
  Property options() const { return {}; }

  RACEPROOF_METHODS(contiguous, *this) RACEPROOF_METHODS(detach, *this)
  RACEPROOF_METHODS(zero_, *this) RACEPROOF_METHODS(fill_, *this) RACEPROOF_METHODS(copy_, *this)
  RACEPROOF_METHODS(clone, {__raceproof_new(), shape}) RACEPROOF_METHODS(to, {__raceproof_new(), shape})
  RACEPROOF_METHODS(cuda, *this) RACEPROOF_METHODS(cpu, {__raceproof_new(), shape})
  RACEPROOF_METHODS(flatten, {storage}) RACEPROOF_METHODS(squeeze, {storage}) RACEPROOF_METHODS(unsqueeze, {storage})
  RACEPROOF_METHODS(transpose, {storage}) RACEPROOF_METHODS(t, {storage}) RACEPROOF_METHODS(sum, {})
  Tensor view(IntArrayRef sizes) const { return {storage, sizes.shape}; }
  Tensor reshape(IntArrayRef sizes) const { return view(sizes); }
  template <class... T> Tensor new_empty(IntArrayRef sizes, const T &...) const { return {__raceproof_new(), sizes.shape}; }
  template <class... T> Tensor new_zeros(IntArrayRef sizes, const T &...) const { return new_empty(sizes); }

  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
  GenericPackedTensorAccessor<T, N, Traits, Index> generic_packed_accessor() const {
    return pack<T, N, Traits, Index>(std::make_index_sequence<N>());
  }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
  auto packed_accessor() const { return generic_packed_accessor<T, N, Traits, Index>(); }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  auto packed_accessor32() const { return generic_packed_accessor<T, N, Traits, int32_t>(); }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  auto packed_accessor64() const { return generic_packed_accessor<T, N, Traits, int64_t>(); }

 private:
  template <class T, size_t N, template <class> class Traits, class Index, size_t... Dimension>
  GenericPackedTensorAccessor<T, N, Traits, Index> pack(std::index_sequence<Dimension...>) const {
    return {data_ptr<T>(), {Index(size(Dimension))...}, {Index(stride(Dimension))...}};
  }
};
#undef RACEPROOF_METHODS

#define RACEPROOF_FACTORY(name)                                                                                        \
  template <class... T> Tensor name(IntArrayRef sizes, const T &...) { return {__raceproof_new(), sizes.shape}; }      \
  template <class... T> Tensor name##_like(const Tensor &model, const T &...) { return {__raceproof_new(), model.shape}; }
RACEPROOF_FACTORY(empty) RACEPROOF_FACTORY(zeros) RACEPROOF_FACTORY(ones) RACEPROOF_FACTORY(full)
RACEPROOF_FACTORY(rand) RACEPROOF_FACTORY(randn)
#undef RACEPROOF_FACTORY

template <class... T> Property dtype(const T &...) { return {}; }
template <class... T> Property device(const T &...) { return {}; }
inline Property device_of(const Tensor &) { return {}; }
inline int64_t numel(const Tensor &tensor) { return tensor.numel(); }
}  // namespace at

namespace torch {
using namespace at;
}

// A function that is bound to Python can be called with anything, which passing its address on expresses.
namespace pybind11 {
struct arg {
  arg(const char *);
  template <class T> arg &operator=(const T &);
  arg &none(bool = true);
};
struct module_ {
  template <class... T> module_ &def(const char *, T...);
  template <class... T> module_ &impl(const char *, T...);
  const char *&doc();
};
using module = module_;
}  // namespace pybind11
namespace py = pybind11;

#define RACEPROOF_JOIN(a, b) a##b
#define RACEPROOF_BINDINGS(number, m) void RACEPROOF_JOIN(__raceproof_bindings_, number)(pybind11::module_ & m)
#define PYBIND11_MODULE(name, m, ...) RACEPROOF_BINDINGS(__COUNTER__, m)
#define TORCH_LIBRARY(name, m) RACEPROOF_BINDINGS(__COUNTER__, m)
#define TORCH_LIBRARY_FRAGMENT(name, m) RACEPROOF_BINDINGS(__COUNTER__, m)
#define TORCH_LIBRARY_IMPL(name, key, m) RACEPROOF_BINDINGS(__COUNTER__, m)
#define TORCH_FN(function) function
#define TORCH_API

#define TORCH_CHECK(condition, ...) if (!(condition)) { __raceproof_fail(); }
#define TORCH_CHECK_EQ(a, b) TORCH_CHECK((a) == (b))
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define AT_CHECK TORCH_CHECK
#define AT_ERROR(...) __raceproof_fail()
#define TORCH_WARN(...)
#define C10_CUDA_CHECK(...) (void)(__VA_ARGS__)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define THCudaCheck C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() (void)0

namespace c10::impl {
template <ScalarType> struct ScalarTypeToCPPType;
#define RACEPROOF_TYPE(name, T) template <> struct ScalarTypeToCPPType<ScalarType::name> { using type = T; };
RACEPROOF_TYPE(Byte, uint8_t) RACEPROOF_TYPE(Char, int8_t) RACEPROOF_TYPE(Short, int16_t) RACEPROOF_TYPE(Int, int)
RACEPROOF_TYPE(Long, int64_t) RACEPROOF_TYPE(Half, Half) RACEPROOF_TYPE(Float, float) RACEPROOF_TYPE(Double, double)
RACEPROOF_TYPE(Bool, bool) RACEPROOF_TYPE(BFloat16, BFloat16)
#undef RACEPROOF_TYPE
}  // namespace c10::impl

#define AT_DISPATCH_SWITCH(type, name, ...)                                                                            \
  [&] { switch (static_cast<c10::ScalarType>(type)) { __VA_ARGS__ default: __raceproof_fail(); } }()
#define RACEPROOF_CASE(alias, tag, ...)                                                                                \
  case tag: { using alias = typename c10::impl::ScalarTypeToCPPType<tag>::type; return __VA_ARGS__(); }
#define AT_DISPATCH_CASE(tag, ...) RACEPROOF_CASE(scalar_t, tag, __VA_ARGS__)
#define AT_DISPATCH_CASE_FLOATING_TYPES(...)                                                                           \
  AT_DISPATCH_CASE(c10::kDouble, __VA_ARGS__) AT_DISPATCH_CASE(c10::kFloat, __VA_ARGS__)
#define AT_DISPATCH_CASE_REDUCED_FLOATING_TYPES(...)                                                                   \
  AT_DISPATCH_CASE(c10::kHalf, __VA_ARGS__) AT_DISPATCH_CASE(c10::kBFloat16, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...)                                                                           \
  AT_DISPATCH_CASE(c10::kByte, __VA_ARGS__) AT_DISPATCH_CASE(c10::kChar, __VA_ARGS__)                                  \
  AT_DISPATCH_CASE(c10::kInt, __VA_ARGS__) AT_DISPATCH_CASE(c10::kLong, __VA_ARGS__)                                   \
  AT_DISPATCH_CASE(c10::kShort, __VA_ARGS__)
#define AT_DISPATCH_CASE_ALL_TYPES(...)                                                                                \
  AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__)
#define AT_DISPATCH_INDEX_TYPES(type, name, ...)                                                                       \
  AT_DISPATCH_SWITCH(type, name, RACEPROOF_CASE(index_t, c10::kInt, __VA_ARGS__)                                       \
                     RACEPROOF_CASE(index_t, c10::kLong, __VA_ARGS__))

#define RACEPROOF_DISPATCH0(cases, type, name, ...) AT_DISPATCH_SWITCH(type, name, cases(__VA_ARGS__))
#define RACEPROOF_DISPATCH1(cases, a, type, name, ...)                                                                 \
  AT_DISPATCH_SWITCH(type, name, cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__))
#define RACEPROOF_DISPATCH2(cases, a, b, type, name, ...)                                                              \
  AT_DISPATCH_SWITCH(type, name, cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__) AT_DISPATCH_CASE(b, __VA_ARGS__))
#define RACEPROOF_DISPATCH3(cases, a, b, c, type, name, ...)                                                           \
  AT_DISPATCH_SWITCH(type, name, cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__) AT_DISPATCH_CASE(b, __VA_ARGS__)  \
                     AT_DISPATCH_CASE(c, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES(...) RACEPROOF_DISPATCH0(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND(...) RACEPROOF_DISPATCH1(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND2(...) RACEPROOF_DISPATCH2(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND3(...) RACEPROOF_DISPATCH3(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) AT_DISPATCH_FLOATING_TYPES_AND(c10::kHalf, __VA_ARGS__)
#define AT_DISPATCH_REDUCED_FLOATING_TYPES(...) RACEPROOF_DISPATCH0(AT_DISPATCH_CASE_REDUCED_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES(...) RACEPROOF_DISPATCH0(AT_DISPATCH_CASE_INTEGRAL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES_AND(...) RACEPROOF_DISPATCH1(AT_DISPATCH_CASE_INTEGRAL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES(...) RACEPROOF_DISPATCH0(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND(...) RACEPROOF_DISPATCH1(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND2(...) RACEPROOF_DISPATCH2(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND3(...) RACEPROOF_DISPATCH3(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND_HALF(...) AT_DISPATCH_ALL_TYPES_AND(c10::kHalf, __VA_ARGS__)
