// Stands in for the CUDA runtime under a generated host program, and writes down each launch.
// A buffer is only a number: its allocation's in the upper half of the address, and an offset in the lower.
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>

struct Size { unsigned x, y, z; };
struct Launch { uint64_t kernel, grid, block, in, out, also; int64_t n; uint64_t buffers[3]; };

constexpr int kMaxLaunches = 3000;
static Launch *launches;
static int launch_count, pushed_count;
static Size pushed[64][2];
static uint64_t allocations, seed;
static jmp_buf stop;
// Of each recent allocation: twice its size, and one more while it is all zeros.
static uint64_t buffers[1 << 20];
static uint64_t &buffer_at(uint64_t address) { return buffers[(address >> 32) % (1 << 20)]; }

static unsigned pick(unsigned count) {
  seed = seed * 6364136223846793005u + 1442695040888963407u;
  return (seed >> 33) % count;
}

// Gives the number of launches. What comes after undefined arithmetic, or after too many, is not run.
extern "C" int observe(void (*setup)(), void (*run)(int, int), int n, int m, int random_seed, Launch *log) {
  launches = log, launch_count = pushed_count = 0, seed = random_seed;
  if (!setjmp(stop)) setup(), run(n, m);
  return launch_count;
}

extern "C" int cudaMalloc(void **buffer, size_t size) {
  buffer_at(++allocations << 32) = 2 * size;
  return *buffer = (void *)(allocations << 32), 0;
}
extern "C" int cudaMemset(uint64_t address, int, size_t size) {
  return buffer_at(address) |= uint32_t(address) == 0 && size >= buffer_at(address) / 2, 0;
}
extern "C" int cudaDeviceSynchronize() { return 0; }
extern "C" int __cudaPushCallConfiguration(Size grid, Size block, size_t, void *) {
  pushed[pushed_count][0] = grid, pushed[pushed_count++][1] = block;
  return 0;
}
extern "C" int __cudaPopCallConfiguration(Size *grid, Size *block, size_t *shared, void **stream) {
  *grid = pushed[--pushed_count][0], *block = pushed[pushed_count][1], *shared = 0, *stream = nullptr;
  return 0;
}
extern "C" int cudaLaunchKernel(void *kernel, Size grid, Size block, uint64_t **arguments, size_t, void *) {
  launches[launch_count] = {(uint64_t)kernel, grid.x, block.x, *arguments[0], *arguments[1], *arguments[2], *(int *)arguments[3]};
  for (int i = 0; i < 3; i++) launches[launch_count].buffers[i] = buffer_at(*arguments[i]);
  buffer_at(*arguments[1]) &= ~1ull;
  if (++launch_count == kMaxLaunches) longjmp(stop, 1);
  return 0;
}

// The functions whose bodies the reader does not see.
int input() { return pick(8) ? pick(4) : pick(40); }
void note() {}
void change(int *number) { *number = input(); }
void renew(int **buffer) { pick(2) ? (void)cudaMalloc((void **)buffer, 0) : (void)(*buffer += pick(2)); }
int *choose(int *first, int *second) { return (pick(2) ? first : second) + pick(2); }
void exchange(int **first, int **second) {
  int *old = *first;
  *first = *second;
  if (pick(2)) *second = old;
}
void call_with(void (*function)(int *, int *), int *first, int *second) {
  pick(2) ? function(first, second) : function(second, first);
}

// What the standard containers need.
void *operator new(size_t size) { return malloc(size); }
void operator delete(void *block) noexcept { free(block); }
void operator delete(void *block, size_t) noexcept { free(block); }
extern "C" void __cxa_pure_virtual() { longjmp(stop, 1); }
namespace std::inline __1 {
void __libcpp_verbose_abort(const char *, ...) { longjmp(stop, 1); }
}

#define UNDEFINED(what) extern "C" void __ubsan_handle_##what() { longjmp(stop, 1); }
UNDEFINED(add_overflow) UNDEFINED(sub_overflow) UNDEFINED(mul_overflow) UNDEFINED(negate_overflow)
UNDEFINED(divrem_overflow) UNDEFINED(shift_out_of_bounds) UNDEFINED(float_cast_overflow)
