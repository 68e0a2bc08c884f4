// Tensors, checks and dispatch, written for the reader of launches and never run.
// To that reader a `__raceproof_of_*` function depends on its arguments alone; see `host/tensors.py`.
#pragma once
#pragma clang system_header

extern "C" {
int64_t __raceproof_new() noexcept;     // an input: it may really have any value
int64_t __raceproof_unread() noexcept;  // what torch works out, and this header does not
char *__raceproof_allocate(int64_t bytes) noexcept;
// What a buffer now holds: 0 for anything, 1 for nothing that was written, and 2 for zeros.
void __raceproof_note_contents(char *buffer, int contents) noexcept;
void __raceproof_note_tensor(char *pointer, int32_t shape, int32_t strides, int64_t item_size) noexcept;
// A list of sizes or strides is one `int32_t`.
int32_t __raceproof_of_listed(...) noexcept;
int32_t __raceproof_of_resized(int32_t list, int64_t dimension, int64_t entry) noexcept;
int32_t __raceproof_of_without(int32_t list, int64_t dimension) noexcept;
int32_t __raceproof_of_viewed(int32_t sizes, int32_t former_shape) noexcept;
int32_t __raceproof_of_dense(int32_t shape) noexcept;
int64_t __raceproof_of_size(int32_t shape, int64_t dimension) noexcept;
int64_t __raceproof_of_stride(int32_t strides, int64_t dimension) noexcept;
int64_t __raceproof_of_step(int32_t strides, int64_t dimension) noexcept;
int64_t __raceproof_of_dim(int32_t shape) noexcept;
int64_t __raceproof_of_numel(int32_t shape) noexcept;
int64_t __raceproof_of_item_size(int8_t type) noexcept;
[[noreturn]] void __raceproof_fail();  // it throws
}

namespace c10 {
using std::make_optional;
using std::nullopt;
using std::optional;

enum class ScalarType : int8_t {
  Byte, Char, Short, Int, Long, Half, Float, Double, ComplexHalf, ComplexFloat, ComplexDouble, Bool, BFloat16 = 15,
  Float8_e5m2 = 23, Float8_e4m3fn, Undefined = -1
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

namespace impl {
template <ScalarType> struct ScalarTypeToCPPType;
template <class T> constexpr ScalarType type_of = ScalarType::Undefined;
#define RACEPROOF_TYPE(name, T)                                                                                        \
  template <> struct ScalarTypeToCPPType<ScalarType::name> { using type = T; };                                        \
  template <> constexpr ScalarType type_of<T> = ScalarType::name;
RACEPROOF_TYPE(Byte, uint8_t) RACEPROOF_TYPE(Char, int8_t) RACEPROOF_TYPE(Short, int16_t) RACEPROOF_TYPE(Int, int)
RACEPROOF_TYPE(Long, int64_t) RACEPROOF_TYPE(Half, Half) RACEPROOF_TYPE(Float, float) RACEPROOF_TYPE(Double, double)
RACEPROOF_TYPE(Bool, bool) RACEPROOF_TYPE(BFloat16, BFloat16)
#undef RACEPROOF_TYPE
}  // namespace impl

// A device, a type or a set of options. Of all that these say, only the type and the device bear on a launch.
struct Property {
  static constexpr int8_t kUnset = -1, kHost = -2;  // any other device is the index of a GPU
  int8_t element = kUnset, place = kUnset;

  template <class... T> Property(const T &...parts) { (take(parts), ...); }
  operator ScalarType() const { return ScalarType(element == kUnset ? __raceproof_unread() : element); }
  bool operator==(ScalarType other) const { return ScalarType(*this) == other; }
  bool operator==(const Property &other) const {
    bool are_types = place == kUnset && other.place == kUnset && element != kUnset && other.element != kUnset;
    return are_types ? element == other.element : __raceproof_unread();
  }
  template <class T> bool operator==(const T &) const { return __raceproof_unread(); }
  template <class T> bool operator!=(const T &other) const { return !(*this == other); }
  bool is_cuda() const { return place != kHost; }
  bool is_cpu() const { return place == kHost; }
  int index() const { return __raceproof_unread(); }
  ScalarType scalarType() const { return *this; }
  Property type() const { return *this; }
  Property dtype() const { return of(element, kUnset); }
  Property device() const { return of(kUnset, place); }
  template <class... T> Property dtype(const T &...type) const { return of(Property(type...).element, place); }
  template <class... T> Property device(const T &...device) const { return of(element, Property(device...).place); }
  template <class... T> Property layout(const T &...) const { return *this; }
  template <class... T> Property requires_grad(const T &...) const { return *this; }
  template <class... T> Property memory_format(const T &...) const { return of(element, place, true); }
  friend std::ostream &operator<<(std::ostream &stream, const Property &) { return stream; }

  bool is_vague = false;  // it says more, which may change a layout or call for a copy
  static Property of(int8_t element, int8_t place, bool is_vague = false) {
    Property made;
    made.element = element, made.place = place, made.is_vague = is_vague;
    return made;
  }

 private:
  void take(ScalarType type) { element = int8_t(type); }
  void take(DeviceType type) { place = type == DeviceType::CPU ? kHost : 0; }
  void take(const Property &other) {
    if (other.element != kUnset) element = other.element;
    if (other.place != kUnset) place = other.place;
    is_vague |= other.is_vague;
  }
  // A number is a value to fill with, or the index of a GPU. Anything else may name any type or device.
  template <class T> void take(const T &) {
    if (std::is_same<T, MemoryFormat>::value) is_vague = true;
    else if (!std::is_arithmetic<T>::value) element = __raceproof_unread(), place = __raceproof_unread(), is_vague = true;
  }
};
inline std::ostream &operator<<(std::ostream &stream, ScalarType) { return stream; }
using Device = Property;
using TensorOptions = Property;
using DeviceGuard = Property;
using OptionalDeviceGuard = Property;

struct IntArrayRef {
  int32_t shape;
  IntArrayRef(int32_t shape, std::nullptr_t) : shape(shape) {}
  IntArrayRef(const std::vector<int64_t> &) : shape(__raceproof_unread()) {}
  template <class... T, class = std::enable_if_t<(std::is_arithmetic<T>::value && ...)>>
  IntArrayRef(T... sizes) : shape(__raceproof_of_listed(int64_t(sizes)...)) {}
  int64_t operator[](int64_t dimension) const { return __raceproof_of_size(shape, dimension); }
  size_t size() const { return __raceproof_of_dim(shape); }
  std::vector<int64_t> vec() const;
  bool equals(IntArrayRef other) const { return shape == other.shape; }
  bool operator==(IntArrayRef other) const { return equals(other); }
  bool operator!=(IntArrayRef other) const { return !equals(other); }
  friend std::ostream &operator<<(std::ostream &stream, IntArrayRef) { return stream; }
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
inline int current_device() { return __raceproof_unread(); }
}  // namespace cuda
}  // namespace c10

namespace at {
namespace cuda {
using namespace c10::cuda;
inline cudaDeviceProp *getCurrentDeviceProperties() { return new cudaDeviceProp; }  // whose fields are no inputs
cublasHandle_t getCurrentCUDABlasHandle();
}  // namespace cuda

#define RACEPROOF_METHOD(name, ...) template <class... T> Tensor name(const T &...) const { return __VA_ARGS__; }

// A view has the storage of the tensor that it was made from. What torch copies only if it must may be either.
struct Tensor {
  char *pointer;
  int32_t shape, strides_;
  int8_t element, place;
  bool is_dense, is_defined = true;

  Tensor() : Tensor(__raceproof_unread(), Property()) { is_defined = false; }
  Tensor(int32_t shape, Property options)
      : shape(shape), strides_(__raceproof_of_dense(shape)), element(int8_t(ScalarType(options))), place(options.place),
        is_dense(true) {
    pointer = __raceproof_allocate(numel() * element_size());
    if (place == Property::kUnset) place = __raceproof_unread();
    if (options.is_vague) strides_ = __raceproof_unread(), is_dense = __raceproof_unread();
  }
  // Field by field, so that the reader sees which of them is the pointer.
  Tensor(const Tensor &other) { *this = other; }
  Tensor(Tensor &&other) { *this = other, other.is_defined = false; }
  Tensor &operator=(Tensor &&other) & { return *this = other, other.is_defined = &other == this && is_defined, *this; }
  // `x[0] = y` writes elements.
  template <class T> Tensor operator=(const T &) && { return holding(0); }
  Tensor &operator=(const Tensor &other) & {
    pointer = other.pointer, shape = other.shape, strides_ = other.strides_;
    element = other.element, place = other.place, is_dense = other.is_dense, is_defined = other.is_defined;
    return *this;
  }

  int64_t size(int64_t dimension) const { return __raceproof_of_size(shape, dimension); }
  int64_t stride(int64_t dimension) const { return __raceproof_of_stride(strides_, dimension); }
  int64_t dim() const { return __raceproof_of_dim(shape); }
  int64_t ndimension() const { return dim(); }
  int64_t numel() const { return __raceproof_of_numel(shape); }
  int64_t element_size() const { return __raceproof_of_item_size(element); }
  IntArrayRef sizes() const { return {shape, nullptr}; }
  void *data_ptr() const { return __raceproof_note_tensor(pointer, shape, strides_, element_size()), pointer; }
  template <class T> T *data_ptr() const {
    constexpr ScalarType wanted = impl::type_of<std::remove_cv_t<T>>;
    if (wanted != ScalarType::Undefined && element != int8_t(wanted)) __raceproof_fail();
    using Item = std::conditional_t<std::is_void<T>::value, char, T>;
    __raceproof_note_tensor(pointer, shape, strides_, std::is_void<T>::value ? element_size() : sizeof(Item));
    return (T *)pointer;
  }
  template <class T> T *data() const { return data_ptr<T>(); }
  template <class T = void> T *mutable_data_ptr() const { return data_ptr<T>(); }
  template <class T = void> const T *const_data_ptr() const { return data_ptr<T>(); }
  template <class T> T item() const { return T(__raceproof_unread()); }

  bool defined() const { return is_defined; }
  bool is_cuda() const { return place != Property::kHost; }
  bool is_floating_point() const { return __raceproof_unread(); }
  bool is_same_size(const Tensor &other) const { return shape == other.shape; }
  bool is_contiguous() const { return is_dense; }
  bool is_contiguous(MemoryFormat) const { return __raceproof_unread(); }
  int get_device() const { return __raceproof_unread(); }
  ScalarType scalar_type() const { return ScalarType(element); }
  Property options() const {
    if (element == Property::kUnset || place == Property::kUnset) __raceproof_fail();
    return Property::of(element, place);
  }
  Property type() const { return options(); }
  Property dtype() const { return options().dtype(); }
  Property device() const { return options().device(); }

  RACEPROOF_METHOD(detach, *this) RACEPROOF_METHOD(alias, *this)
  RACEPROOF_METHOD(zero_, holding(0)) RACEPROOF_METHOD(fill_, holding(0)) RACEPROOF_METHOD(copy_, holding(0))
  Tensor holding(int contents) const { return __raceproof_note_contents(pointer, contents), *this; }
  RACEPROOF_METHOD(sum, Tensor(__raceproof_unread(), Property()))
  template <class... T> Tensor clone(const T &...format) const { return like(Property(format...)); }
  template <class... T> Tensor new_empty(IntArrayRef sizes, const T &...rest) const {
    return Tensor(sizes.shape, Property(options(), rest...)).holding(1);
  }
  template <class... T> Tensor new_zeros(IntArrayRef sizes, const T &...rest) const {
    return new_empty(sizes, rest...).holding(2);
  }
  template <class... T> Tensor new_ones(IntArrayRef sizes, const T &...rest) const {
    return new_empty(sizes, rest...).holding(0);
  }
  template <class... T> Tensor new_full(IntArrayRef sizes, const T &...rest) const { return new_ones(sizes, rest...); }
  Tensor like(Property changes) const {
    Tensor made(shape, Property(options(), changes));
    made.strides_ = is_dense ? made.strides_ : __raceproof_unread();
    made.is_dense = is_dense ? made.is_dense : __raceproof_unread();
    return made;
  }

  Tensor contiguous() const { return is_dense ? *this : Tensor(shape, options()); }
  Tensor contiguous(MemoryFormat format) const { return __raceproof_new() ? *this : clone(format); }
  Tensor to(Property wanted, bool non_blocking = false, bool copy = false, Property format = {}) const {
    Property changed(options(), wanted, format);
    bool stays = changed.element == element && (changed.place == Property::kHost) == (place == Property::kHost);
    // Two GPUs that are spelled differently may be one.
    bool may_move = changed.is_vague || changed.place != place;
    return !copy && stays && (!may_move || __raceproof_new()) ? *this : like(changed);
  }
  Tensor to(Property device, ScalarType type, bool non_blocking = false, bool copy = false) const {
    return to(Property(device, type), non_blocking, copy);
  }
  Tensor to(const Tensor &model, bool non_blocking = false, bool copy = false) const {
    return to(model.options(), non_blocking, copy);
  }
  Tensor toType(ScalarType type) const { return to(type); }
  Tensor type_as(const Tensor &model) const { return to(model); }
  Tensor cuda() const { return is_cuda() ? *this : like(kCUDA); }
  Tensor cpu() const { return to(kCPU); }

  Tensor view(IntArrayRef sizes) const {
    int32_t new_shape = __raceproof_of_viewed(sizes.shape, shape);
    return viewed(new_shape, is_dense ? __raceproof_of_dense(new_shape) : __raceproof_unread(), is_dense);
  }
  Tensor view_as(const Tensor &model) const { return view(model.sizes()); }
  Tensor reshape(IntArrayRef sizes) const {
    return is_dense || __raceproof_unread() ? view(sizes) : Tensor(view(sizes).shape, options());
  }
  Tensor reshape_as(const Tensor &model) const { return reshape(model.sizes()); }
  Tensor flatten() const { return reshape(numel()); }
  RACEPROOF_METHOD(flatten, reshape(unread_sizes())) RACEPROOF_METHOD(squeeze, view(unread_sizes()))
  RACEPROOF_METHOD(unsqueeze, view(unread_sizes()))
  RACEPROOF_METHOD(transpose, rearranged(unread_sizes())) RACEPROOF_METHOD(t, rearranged(unread_sizes()))
  Tensor permute(IntArrayRef) const { return rearranged(unread_sizes()); }
  Tensor expand(IntArrayRef sizes) const {
    return viewed(__raceproof_of_viewed(sizes.shape, __raceproof_unread()), __raceproof_unread(), false);
  }
  Tensor expand_as(const Tensor &model) const { return expand(model.sizes()); }

  Tensor narrow(int64_t dimension, int64_t start, int64_t length) const {
    if (length < 0) __raceproof_fail();
    Tensor part = viewed(__raceproof_of_resized(shape, dimension, length), strides_, is_dense && dimension == 0);
    return part.pointer = address(dimension, start), part;
  }
  Tensor slice(int64_t dimension = 0, int64_t start = 0, int64_t end = INT64_MAX, int64_t step = 1) const {
    int64_t first = clamped(dimension, start), last = end == INT64_MAX ? size(dimension) : clamped(dimension, end);
    Tensor part = viewed(__raceproof_of_resized(shape, dimension, last > first ? last - first : 0), strides_,
                         is_dense && dimension == 0);
    part.pointer = address(dimension, first);
    return step == 1 ? part : part.viewed(__raceproof_unread(), __raceproof_unread(), false);
  }
  Tensor select(int64_t dimension, int64_t index) const {
    Tensor part = viewed(__raceproof_of_without(shape, dimension), __raceproof_of_without(strides_, dimension),
                         is_dense && dimension == 0);
    return part.pointer = address(dimension, index), part;
  }
  Tensor operator[](int64_t index) const { return select(0, index); }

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
  static IntArrayRef unread_sizes() { return {int32_t(__raceproof_unread()), nullptr}; }
  // A view that is not known to be contiguous may still be.
  Tensor viewed(int32_t new_shape, int32_t new_strides, bool is_surely_dense) const {
    Tensor view = *this;
    view.shape = new_shape, view.strides_ = new_strides, view.is_dense = is_surely_dense || __raceproof_unread();
    return view;
  }
  Tensor rearranged(IntArrayRef sizes) const { return viewed(view(sizes).shape, __raceproof_unread(), false); }
  char *address(int64_t dimension, int64_t index) const {
    int64_t step = __raceproof_of_step(is_dense ? __raceproof_of_dense(shape) : strides_, dimension);
    return pointer + (index < 0 ? index + size(dimension) : index) * step * element_size();
  }
  int64_t clamped(int64_t dimension, int64_t index) const {
    int64_t count = size(dimension);
    return index == 0 ? 0 : index < 0 ? (index + count < 0 ? 0 : index + count) : index < count ? index : count;
  }
  template <class T, size_t N, template <class> class Traits, class Index, size_t... Dimension>
  GenericPackedTensorAccessor<T, N, Traits, Index> pack(std::index_sequence<Dimension...>) const {
    return {data_ptr<T>(), {Index(size(Dimension))...}, {Index(stride(Dimension))...}};
  }
};
#undef RACEPROOF_METHOD

#define RACEPROOF_FACTORY(name, contents)                                                                              \
  template <class... T> Tensor name(IntArrayRef sizes, const T &...rest) {                                             \
    return Tensor(sizes.shape, Property(rest...)).holding(contents);                                                   \
  }                                                                                                                    \
  template <class... T> Tensor name##_like(const Tensor &model, const T &...rest) {                                    \
    return model.like({rest...}).holding(contents);                                                                    \
  }
RACEPROOF_FACTORY(empty, 1) RACEPROOF_FACTORY(zeros, 2) RACEPROOF_FACTORY(ones, 0) RACEPROOF_FACTORY(full, 0)
RACEPROOF_FACTORY(rand, 0) RACEPROOF_FACTORY(randn, 0)
#undef RACEPROOF_FACTORY

template <class... T> Tensor from_blob(void *data, IntArrayRef sizes, const T &...rest) {
  Tensor made(sizes.shape, Property(rest...));
  return made.pointer = (char *)data, made;
}
template <class... T> Property dtype(const T &...type) { return Property(type...).dtype(); }
template <class... T> Property device(const T &...device) { return Property(device...).device(); }
inline Property device_of(const Tensor &tensor) { return tensor.device(); }
inline int64_t numel(const Tensor &tensor) { return tensor.numel(); }
}  // namespace at

namespace torch {
using namespace at;
// Not in `at`, where they would hide CUDA's own from a kernel.
inline Tensor max(const Tensor &tensor) { return Tensor(IntArrayRef().shape, tensor.options()); }
inline Tensor max(const Tensor &, const Tensor &) { return Tensor(__raceproof_unread(), Property()); }
inline Tensor min(const Tensor &tensor) { return max(tensor); }
inline Tensor min(const Tensor &first, const Tensor &second) { return max(first, second); }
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
#define TORCH_CHECK_EQ(a, b) RACEPROOF_LOGGED_CHECK((a) == (b))
#define TORCH_CHECK_NE(a, b) RACEPROOF_LOGGED_CHECK((a) != (b))
#define TORCH_CHECK_LT(a, b) RACEPROOF_LOGGED_CHECK((a) < (b))
#define TORCH_CHECK_LE(a, b) RACEPROOF_LOGGED_CHECK((a) <= (b))
#define TORCH_CHECK_GT(a, b) RACEPROOF_LOGGED_CHECK((a) > (b))
#define TORCH_CHECK_GE(a, b) RACEPROOF_LOGGED_CHECK((a) >= (b))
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

// c10's logging, as in `CHECK(n > 0) << "message"`. CHECK guards nothing here, since a header that was not found may
// define its own, for which 0 is success.
struct __raceproof_log { template <class T> __raceproof_log& operator<<(const T&) { return *this; } };
#define RACEPROOF_LOGGED_CHECK(condition) if (condition) {} else (__raceproof_fail(), __raceproof_log())
#ifndef CHECK
#define CHECK(...) ((void)(__VA_ARGS__), __raceproof_log())
#endif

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
