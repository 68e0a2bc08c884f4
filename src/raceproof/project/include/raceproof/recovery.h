// What takes the place of code that does not compile.
#pragma once
#pragma clang system_header

// A value of which nothing is known. Device code cannot use one.
struct __raceproof_any {
  __raceproof_any();
  template <class... T> __raceproof_any(T &&...values) { __raceproof_use(values...); }
  template <class T> operator T() const { return *static_cast<T *>(__raceproof_somewhere()); }
  template <class... T> __raceproof_any &operator()(T &&...values) const { return __raceproof_use(values...); }
  template <class T> __raceproof_any &operator[](T &&) const { return __raceproof_use(); }
  __raceproof_any &operator*() const;
  bool operator!() const;

#define RACEPROOF_OPERATOR(op)                                                                                         \
  template <class T> __raceproof_any &operator op(const T &) const { return __raceproof_use(); }                       \
  template <class T, class = char[__is_class(T) ? -1 : 1]>                                                             \
  friend __raceproof_any &operator op(T, const __raceproof_any &) { return __raceproof_use(); }
  RACEPROOF_OPERATOR(+) RACEPROOF_OPERATOR(-) RACEPROOF_OPERATOR(*) RACEPROOF_OPERATOR(/) RACEPROOF_OPERATOR(%)
  RACEPROOF_OPERATOR(<) RACEPROOF_OPERATOR(>) RACEPROOF_OPERATOR(<=) RACEPROOF_OPERATOR(>=)
  RACEPROOF_OPERATOR(==) RACEPROOF_OPERATOR(!=)
#undef RACEPROOF_OPERATOR

 private:
  static void *__raceproof_somewhere(...);
  template <class... T> static __raceproof_any &__raceproof_use(T &...values) {
    return *static_cast<__raceproof_any *>(__raceproof_somewhere(__builtin_addressof(values)...));
  }
};

// Code that was left out may have changed this variable, or kept its address.
void __raceproof_escape(const volatile void *);
template <class T> void __raceproof_touch(T &&variable) {
  if (!(__is_const(__remove_reference_t(T)) && __is_arithmetic(__remove_reference_t(T))))
    __raceproof_escape((const volatile void *)__builtin_addressof(variable));
}

// The body of a function that was left out.
template <int Number> __host__ __device__ void __raceproof_lost();
