// What takes the place of code that does not compile.
#pragma once
#pragma clang system_header

// The code that is left out next may change this variable, keep its address, or pass what it points to on to another.
extern "C" void __raceproof_escape(const volatile void *);
// It may test this constant.
extern "C" void __raceproof_read(const volatile void *);
// That code stood here. It may also do what a function with no body may.
extern "C" void __raceproof_left_out();
// A pointer to anything that those variables lead to.
extern "C" void *__raceproof_made();

// A value of which nothing is known, but for what it was made from. Device code cannot use one.
struct __raceproof_any {
  __raceproof_any() : sources(__raceproof_made()) {}
  template <class... T> __raceproof_any(T &&...values) : sources(__raceproof_somewhere(__builtin_addressof(values)...)) {}
  template <class T> operator T() const { return *static_cast<T *>(__raceproof_somewhere(sources)); }
  template <class... T> __raceproof_any &operator()(T &&...values) const { return __raceproof_use(*this, values...); }
  template <class T> __raceproof_any &operator[](T &&) const { return __raceproof_use(*this); }
  // It may stand for a reference to a number.
  template <class T, class = char[__is_arithmetic(T) ? 1 : -1]> __raceproof_any &operator=(T) {
    return __raceproof_use(*this), *this;
  }
  __raceproof_any &operator*() const;
  bool operator!() const;

#define RACEPROOF_OPERATOR(op)                                                                                         \
  template <class T> __raceproof_any &operator op(const T &other) const { return __raceproof_use(*this, other); }      \
  template <class T, class = char[__is_class(T) ? -1 : 1]>                                                             \
  friend __raceproof_any &operator op(T other, const __raceproof_any &any) { return __raceproof_use(other, any); }
  RACEPROOF_OPERATOR(+) RACEPROOF_OPERATOR(-) RACEPROOF_OPERATOR(*) RACEPROOF_OPERATOR(/) RACEPROOF_OPERATOR(%)
  RACEPROOF_OPERATOR(<) RACEPROOF_OPERATOR(>) RACEPROOF_OPERATOR(<=) RACEPROOF_OPERATOR(>=)
  RACEPROOF_OPERATOR(==) RACEPROOF_OPERATOR(!=)
#undef RACEPROOF_OPERATOR

 private:
  void *sources;
  static void *__raceproof_somewhere(...);
  template <class... T> static __raceproof_any &__raceproof_use(T &...values) {
    return *static_cast<__raceproof_any *>(__raceproof_somewhere(__builtin_addressof(values)...));
  }
};

template <class T> void __raceproof_touch(T &&variable) {
  if (__is_const(__remove_reference_t(T)) && __is_arithmetic(__remove_reference_t(T)))
    __raceproof_read((const volatile void *)__builtin_addressof(variable));
  else
    __raceproof_escape((const volatile void *)__builtin_addressof(variable));
}

// The body of a function that was left out.
template <int Number> __host__ __device__ void __raceproof_lost();
