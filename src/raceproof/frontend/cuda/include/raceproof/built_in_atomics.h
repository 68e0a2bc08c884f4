// nvcc's __nv_atomic_* built-ins. Their orders and scopes must be constants, so here they are template arguments.
#pragma once
#pragma clang system_header

enum {
    __NV_ATOMIC_RELAXED, __NV_ATOMIC_CONSUME, __NV_ATOMIC_ACQUIRE, __NV_ATOMIC_RELEASE, __NV_ATOMIC_ACQ_REL,
    __NV_ATOMIC_SEQ_CST
};
enum {
    __NV_THREAD_SCOPE_THREAD, __NV_THREAD_SCOPE_BLOCK, __NV_THREAD_SCOPE_CLUSTER, __NV_THREAD_SCOPE_DEVICE,
    __NV_THREAD_SCOPE_SYSTEM
};

template <class T> __device__ T __raceproof_atomic_load(int, int, const volatile T *);
template <class T> __device__ void __raceproof_atomic_store(int, int, volatile T *, T);
template <class T> __device__ T __raceproof_atomic_exch(int, int, volatile T *, T);
template <class T> __device__ T __raceproof_atomic_cas(int, int, volatile T *, T, T);
__device__ void __raceproof_atomic_fence(int, int);

#define __RACEPROOF_EACH_UPDATE(X) X(add) X(sub) X(and) X(or) X(xor) X(min) X(max)
#define __RACEPROOF_DECLARE(op) template <class T> __device__ T __raceproof_atomic_##op(int, int, volatile T *, T);
#define __RACEPROOF_FETCH(op)                                                            \
    template <class T> static __device__ T fetch_##op(volatile T *at, __remove_cv(T) value) { \
        return __raceproof_atomic_##op<T>(order, scope, at, value);                      \
    }
__RACEPROOF_EACH_UPDATE(__RACEPROOF_DECLARE)

// Values of any type move as an integer of their size.
template <int size> struct __raceproof_word;
template <> struct __raceproof_word<1> { typedef unsigned char type; };
template <> struct __raceproof_word<2> { typedef unsigned short type; };
template <> struct __raceproof_word<4> { typedef unsigned type; };
template <> struct __raceproof_word<8> { typedef unsigned long long type; };
template <> struct __raceproof_word<16> { typedef unsigned __int128 type; };
template <class T> __device__ typename __raceproof_word<sizeof(T)>::type *__raceproof_bits(const volatile T *at) {
    return (typename __raceproof_word<sizeof(T)>::type *)at;
}

template <int order, int scope = __NV_THREAD_SCOPE_SYSTEM> struct __raceproof_atomic {
    static_assert(0 <= order && order <= __NV_ATOMIC_SEQ_CST, "not a memory order");
    static_assert(0 <= scope && scope <= __NV_THREAD_SCOPE_SYSTEM, "not a thread scope");

    __RACEPROOF_EACH_UPDATE(__RACEPROOF_FETCH)
    static __device__ void fence() { __raceproof_atomic_fence(order, scope); }
    template <class T> static __device__ T load_n(const volatile T *at) {
        return __raceproof_atomic_load<T>(order, scope, at);
    }
    template <class T> static __device__ void store_n(volatile T *at, __remove_cv(T) value) {
        __raceproof_atomic_store<T>(order, scope, at, value);
    }
    template <class T> static __device__ T exchange_n(volatile T *at, __remove_cv(T) value) {
        return __raceproof_atomic_exch<T>(order, scope, at, value);
    }
    template <class T> static __device__ void load(const volatile T *at, T *found) {
        *__raceproof_bits(found) = load_n(__raceproof_bits(at));
    }
    template <class T> static __device__ void store(volatile T *at, const T *value) {
        store_n(__raceproof_bits(at), *__raceproof_bits(value));
    }
    template <class T> static __device__ void exchange(volatile T *at, const T *value, T *found) {
        *__raceproof_bits(found) = exchange_n(__raceproof_bits(at), *__raceproof_bits(value));
    }
};

// As the guide says, the stronger of the two orders holds whether or not the exchange succeeds.
template <int success, int failure, int scope = __NV_THREAD_SCOPE_SYSTEM> struct __raceproof_swap {
    static const int order = !failure ? success : success < __NV_ATOMIC_RELEASE ? failure : __NV_ATOMIC_ACQ_REL;
    static_assert(sizeof(__raceproof_atomic<order, scope>), "");

    template <class T> static __device__ bool by_pointer(volatile T *at, T *expected, const T *desired) {
        auto sought = *__raceproof_bits(expected);
        auto found = __raceproof_atomic_cas(order, scope, __raceproof_bits(at), *__raceproof_bits(desired), sought);
        if (found != sought) *__raceproof_bits(expected) = found;
        return found == sought;
    }
    template <class T> static __device__ bool by_value(volatile T *at, T *expected, __remove_cv(T) desired) {
        return by_pointer(at, expected, &desired);
    }
};

#define __nv_atomic_thread_fence(...) __raceproof_atomic<__VA_ARGS__>::fence()
#define __nv_atomic_load_n(at, ...) __raceproof_atomic<__VA_ARGS__>::load_n(at)
#define __nv_atomic_exchange(at, value, found, ...) __raceproof_atomic<__VA_ARGS__>::exchange(at, value, found)
#define __nv_atomic_compare_exchange(at, old, to, weak, ...) __raceproof_swap<__VA_ARGS__>::by_pointer(at, old, to)
#define __nv_atomic_compare_exchange_n(at, old, to, weak, ...) __raceproof_swap<__VA_ARGS__>::by_value(at, old, to)
#define __nv_atomic_load(at, value, ...) __raceproof_atomic<__VA_ARGS__>::load(at, value)
#define __nv_atomic_store(at, value, ...) __raceproof_atomic<__VA_ARGS__>::store(at, value)
#define __nv_atomic_store_n(at, value, ...) __raceproof_atomic<__VA_ARGS__>::store_n(at, value)
#define __nv_atomic_exchange_n(at, value, ...) __raceproof_atomic<__VA_ARGS__>::exchange_n(at, value)
#define __nv_atomic_fetch_add(at, value, ...) __raceproof_atomic<__VA_ARGS__>::fetch_add(at, value)
#define __nv_atomic_add(...) (void)__nv_atomic_fetch_add(__VA_ARGS__)
#define __nv_atomic_fetch_sub(at, value, ...) __raceproof_atomic<__VA_ARGS__>::fetch_sub(at, value)
#define __nv_atomic_sub(...) (void)__nv_atomic_fetch_sub(__VA_ARGS__)
#define __nv_atomic_fetch_and(at, value, ...) __raceproof_atomic<__VA_ARGS__>::fetch_and(at, value)
#define __nv_atomic_and(...) (void)__nv_atomic_fetch_and(__VA_ARGS__)
#define __nv_atomic_fetch_or(at, value, ...) __raceproof_atomic<__VA_ARGS__>::fetch_or(at, value)
#define __nv_atomic_or(...) (void)__nv_atomic_fetch_or(__VA_ARGS__)
#define __nv_atomic_fetch_xor(at, value, ...) __raceproof_atomic<__VA_ARGS__>::fetch_xor(at, value)
#define __nv_atomic_xor(...) (void)__nv_atomic_fetch_xor(__VA_ARGS__)
#define __nv_atomic_fetch_min(at, value, ...) __raceproof_atomic<__VA_ARGS__>::fetch_min(at, value)
#define __nv_atomic_min(...) (void)__nv_atomic_fetch_min(__VA_ARGS__)
#define __nv_atomic_fetch_max(at, value, ...) __raceproof_atomic<__VA_ARGS__>::fetch_max(at, value)
#define __nv_atomic_max(...) (void)__nv_atomic_fetch_max(__VA_ARGS__)
