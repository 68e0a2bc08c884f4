// The oracle: one coroutine and one full vector clock for each thread, and a log in which each access is compared with
// every earlier one to its bytes. It is meant to be plainly right, and shares nothing with the product.

#include <string.h>
#include <ucontext.h>
#define RUNTIME
#include "host_cuda.h"

enum { THREADS = 256, BLOCKS = 6, STACK = 1 << 15, BYTES = 1 << 14, GAP = 1 << 24, LOG = 1 << 17, STEPS = 600000 };
enum { RACE = 1, DIVERGENCE = 2, VOID = 4, IN_FLIGHT = 1 << 30 };
enum Mode { CACHED_READ, READ, WRITE, BLOCK_ATOMIC, DEVICE_ATOMIC };
static const int SIZES[REGIONS] = {BYTES, BYTES, BYTES, 4096, 4096, 4, 4, 4};

struct Clock {
  int of[THREADS];
  void join(const Clock &other) {
    for (int each = 0; each < THREADS; each++) of[each] = of[each] > other.of[each] ? of[each] : other.of[each];
  }
};
struct Access { char *address; int size, thread, time, group; Mode mode; char bytes[16]; };
struct Entry { Access *access; Entry *earlier; };
struct Published { void *address; Clock to_device, to_block[BLOCKS]; };
struct Named { Clock arrivals, completed; unsigned warps, left_early; int count; bool reduces; };
struct Thread {
  enum { READY, AT_BARRIER, IN_WARP, ARRIVING, ARRIVED, DONE } state;
  Clock now, block_fenced, device_fenced, seen_in_block, seen_on_device;
  long place;
  int value, lane, width, result, groups;
  unsigned mask;
  Collective collective;
  Arrival arrival;
};

static char memory[REGIONS][BLOCKS][GAP] __attribute__((aligned(16))), stacks[THREADS][STACK];
static Entry *history[REGIONS][BLOCKS][BYTES / 4], entries[4 * LOG];
static Access accesses[LOG], *unfinished;
static Published published[64];
static Named named[BLOCKS][16];
static Thread threads[THREADS];
static ucontext_t contexts[THREADS], scheduler;
static int *setup, block_size, current, outcome, steps, logged, entered, publications;
static void (*kernel)(void *, void *, void *, int, int, int);

static int block_of(int thread) { return thread / block_size; }
static void give_way() { swapcontext(&contexts[current], &scheduler); }
void assume(bool holds) { if (!holds) { outcome |= VOID; give_way(); } }
char *region(Region which) { return memory[which][which == S || which == U ? block_of(current) : 0]; }

Triple geometry(int which) {
  unsigned rank = current % block_size, x = setup[0], y = setup[1], block = block_of(current), across = setup[2], down = setup[8];
  return (Triple[]){{rank % x, rank / x, 0}, {block % across, block / across, 0}, {x, y, 1}, {across, down, 1}}[which];
}

static bool conflict(const Access &old, const Access &now) {
  char *low = old.address > now.address ? old.address : now.address;
  char *high = old.address + old.size < now.address + now.size ? old.address + old.size : now.address + now.size;
  if (low >= high || (old.mode <= READ && now.mode <= READ)) return false;
  if (now.mode == CACHED_READ) return old.thread != now.thread;
  if (old.time <= threads[current].now.of[old.thread]) return false;
  if (old.mode >= BLOCK_ATOMIC && now.mode >= BLOCK_ATOMIC && old.address == now.address && old.size == now.size)
    return block_of(old.thread) != block_of(now.thread) && (old.mode == BLOCK_ATOMIC || now.mode == BLOCK_ATOMIC);
  if (old.mode != WRITE || now.mode != WRITE) return true;
  return memcmp(old.bytes + (low - old.address), now.bytes + (low - now.address), high - low);
}

// A store is reported before it happens, so it is compared only at the next event, when its bytes are known.
static void finish() {
  Access *access = unfinished;
  if (!access) return;
  unfinished = nullptr;
  memcpy(access->bytes, access->address, access->size);
  long offset = access->address - memory[0][0];
  for (long word = offset % GAP / 4; word <= (offset % GAP + access->size - 1) / 4; word++) {
    Entry *&latest = history[offset / GAP / BLOCKS][offset / GAP % BLOCKS][word];
    for (Entry *each = latest; each && !(outcome & RACE); each = each->earlier)
      if (conflict(*each->access, *access)) outcome |= RACE;
    entries[entered] = {access, latest};
    latest = &entries[entered++];
  }
}

static void note(const void *pointer, int size, Mode mode, bool copied = false) {
  char *address = (char *)pointer;
  finish();
  assume(++steps < STEPS && logged < LOG / 8);
  if (address >= stacks[current] && address < stacks[current] + STACK) return;
  unsigned long offset = address - memory[0][0];
  assume(offset < sizeof memory && offset % GAP + size <= SIZES[offset / GAP / BLOCKS]);
  Thread &me = threads[current];
  unfinished = &accesses[logged++];
  *unfinished = {address, size, current, copied ? IN_FLIGHT : me.now.of[current], me.groups, mode};
}

#define ACCESSES(size) \
  extern "C" void __sanitizer_cov_load##size(void *address) { note(address, size, READ); } \
  extern "C" void __sanitizer_cov_store##size(void *address) { note(address, size, WRITE); }
ACCESSES(1) ACCESSES(2) ACCESSES(4) ACCESSES(8) ACCESSES(16)
#define UNDEFINED(what) extern "C" void __ubsan_handle_##what() { assume(false); }
UNDEFINED(add_overflow) UNDEFINED(sub_overflow) UNDEFINED(mul_overflow) UNDEFINED(negate_overflow)
UNDEFINED(divrem_overflow) UNDEFINED(shift_out_of_bounds) UNDEFINED(out_of_bounds) UNDEFINED(float_cast_overflow)

int __ldg(const int *address) {
  note(address, 4, CACHED_READ);
  return *address;
}

void atomicAdd(unsigned long long *address, unsigned long long value) {
  note(address, 8, DEVICE_ATOMIC);
  *address += value;
}

void __pipeline_memcpy_async(void *target, const void *source, int size) {
  note(source, size, READ, true);
  note(target, size, WRITE, true);
  memcpy(target, source, size);
}
void __pipeline_commit() { threads[current].groups++; }
void __pipeline_wait_prior(int pending) {
  finish();
  for (Access *each = accesses; each < accesses + logged; each++)
    if (each->thread == current && each->time == IN_FLIGHT && each->group < threads[current].groups - pending)
      each->time = threads[current].now.of[current];
}

void fence(bool device) {
  finish();
  Thread &me = threads[current];
  me.now.join(me.seen_in_block);
  if (device) me.now.join(me.seen_on_device), me.device_fenced = me.now;
  me.block_fenced = me.now;
  me.now.of[current]++;
}

unsigned atomic(Atomic kind, bool device, void *address, unsigned value, unsigned expected) {
  note(address, 4, device ? DEVICE_ATOMIC : BLOCK_ATOMIC);
  finish();
  unsigned old = *(unsigned *)address;
  unsigned results[] = {old + value, old - value, int(old) > int(value) ? old : value, old | value, value,
                        old >= value ? 0 : old + 1, old == expected ? value : old};
  *(unsigned *)address = results[kind];
  Published *place = published;
  while (place < published + publications && place->address != address) place++;
  if (place == published + publications) assume(publications++ < 64), *place = {address};
  Thread &me = threads[current];
  me.seen_in_block.join(place->to_block[block_of(current)]);
  if (device) me.seen_on_device.join(place->to_device);
  if (kind != CAS || old == expected) {
    place->to_block[block_of(current)].join(me.block_fenced);
    if (device) place->to_device.join(me.device_fenced);
  }
  bool may_be_spinning = kind == CAS ? old != expected : old == results[kind];
  if (setup[7] || may_be_spinning) give_way();
  return old;
}

int block_barrier(long place, Collective collective, bool vote) {
  Thread &me = threads[current];
  me.state = Thread::AT_BARRIER, me.place = place, me.collective = collective, me.value = vote;
  give_way();
  return me.result;
}

void named_barrier(long place, int id, int count, Arrival arrival) {
  Thread &me = threads[current];
  me.state = Thread::ARRIVING, me.place = place, me.value = id, me.width = count, me.arrival = arrival;
  if (id < 0 || id > 15 || count % 32) outcome |= DIVERGENCE;
  give_way();
}

int warp_meeting(Collective collective, unsigned mask, int value, int lane, int width) {
  if (!(mask >> current % block_size % 32 & 1)) outcome |= collective == SYNC ? DIVERGENCE : VOID, give_way();
  Thread &me = threads[current];
  me.state = Thread::IN_WARP, me.collective = collective, me.mask = mask, me.value = value, me.lane = lane, me.width = width;
  give_way();
  return me.result;
}

static void release(int *members, int count, bool orders) {
  Clock all = {};
  for (int each = 0; each < count; each++) all.join(threads[members[each]].now);
  for (int each = 0; each < count; each++) {
    Thread &member = threads[members[each]];
    member.state = Thread::READY;
    if (orders) member.now = all, member.now.of[members[each]]++;
  }
}

static void try_barrier(int block) {
  int members[THREADS], count = 0, votes = 0;
  for (int each = block * block_size; each < (block + 1) * block_size; each++) {
    if (threads[each].state == Thread::DONE) continue;
    if (threads[each].state != Thread::AT_BARRIER) return;
    members[count++] = each, votes += threads[each].value;
  }
  for (int each = 0; each < count; each++) {
    Thread &member = threads[members[each]];
    if (member.place != threads[members[0]].place) outcome |= DIVERGENCE;
    member.result = member.collective == COUNT ? votes : member.collective == EVERY ? votes == count : votes > 0;
  }
  release(members, count, true);
}

static bool knows(const Clock &clock, const Clock &past) {
  for (int each = 0; each < THREADS; each++)
    if (clock.of[each] < past.of[each]) return false;
  return true;
}

// Whole warps arrive. One that did not wait last time must have learnt since that the phase is over.
static void try_arrival(int first) {
  Thread &leader = threads[first];
  Clock lanes = {};
  for (Thread *each = &leader; each < &leader + 32; each++) {
    if (each->state != Thread::ARRIVING || each->value != leader.value) return;
    lanes.join(each->now);
  }
  for (Thread *each = &leader; each < &leader + 32; each++)
    if (each->place != leader.place || each->width != leader.width) outcome |= DIVERGENCE;
  int block = block_of(first), id = leader.value, warp = 1 << first % block_size / 32;
  Named &barrier = named[block][id];
  bool unlike = barrier.warps && (barrier.count != leader.width || barrier.reduces != (leader.arrival == REDUCES));
  if (unlike || barrier.warps & warp || (barrier.left_early & warp && !knows(lanes, barrier.completed))) outcome |= DIVERGENCE;
  barrier.warps |= warp, barrier.count = leader.width, barrier.reduces = leader.arrival == REDUCES;
  barrier.left_early = leader.arrival == ARRIVES ? barrier.left_early | warp : barrier.left_early & ~warp;
  barrier.arrivals.join(lanes);
  for (int each = first; each < first + 32; each++) {
    threads[each].now.of[each]++;
    threads[each].state = threads[each].arrival == ARRIVES ? Thread::READY : Thread::ARRIVED;
  }
  if (32 * __builtin_popcount(barrier.warps) < barrier.count) return;
  for (Thread *each = threads + block * block_size; each < threads + (block + 1) * block_size; each++)
    if (each->state == Thread::ARRIVED && each->value == id) each->now.join(barrier.arrivals), each->state = Thread::READY;
  barrier.completed = barrier.arrivals, barrier.arrivals = {}, barrier.warps = 0;
}

static int source_lane(const Thread &thread, int lane) {
  int first = lane / thread.width * thread.width, end = first + thread.width;
  switch (thread.collective) {
    case INDEX: return first + (thread.lane & (thread.width - 1));
    case UP: return lane - thread.lane >= first ? lane - thread.lane : lane;
    case DOWN: return lane + thread.lane < end ? lane + thread.lane : lane;
    case XOR: return (lane ^ thread.lane) < end ? lane ^ thread.lane : lane;
    default: return lane;
  }
}

static void try_warp(int thread) {
  int members[32], count = 0, first = thread - thread % block_size % 32;
  unsigned votes = 0, present = 0;
  Thread &asker = threads[thread];
  for (int lane = 0; lane < 32 && block_of(first + lane) == block_of(thread); lane++) {
    Thread &other = threads[first + lane];
    if (!(asker.mask >> lane & 1) || other.state == Thread::DONE) continue;
    if (other.state != Thread::IN_WARP || other.mask != asker.mask || other.collective != asker.collective) return;
    members[count++] = first + lane, present |= 1u << lane, votes |= unsigned(other.value != 0) << lane;
  }
  for (int each = 0; each < count; each++) {
    int source = source_lane(threads[members[each]], members[each] - first);
    if (!(present >> source & 1)) outcome |= VOID;
    threads[members[each]].result = asker.collective == BALLOT ? votes : threads[first + source].value;
  }
  release(members, count, asker.collective == SYNC);
}

static void start() {
  kernel(region(A), region(B_), region(IN), setup[3], setup[4], setup[5]);
  threads[current].state = Thread::DONE;
}

// `numbers` has blockDim.x and .y, gridDim.x, n, m, aim, whether threads take turns in reverse, whether each
// atomic ends a turn, and gridDim.y. `contents` fills every array at the start, and `results` receives a and b.
extern "C" int run(decltype(kernel) entry, int *numbers, const char *contents, char *results) {
  kernel = entry, setup = numbers, block_size = setup[0] * setup[1];
  int blocks = setup[2] * setup[8], total = block_size * blocks;
  memset(named, 0, sizeof named);
  outcome = steps = logged = entered = publications = 0;
  for (int which = 0; which < REGIONS; which++)
    for (int block = 0; block < (which == S || which == U ? blocks : 1); block++) {
      which < TICKET ? memcpy(memory[which][block], contents, SIZES[which]) : memset(memory[which][block], 0, 4);
      memset(history[which][block], 0, SIZES[which] / 4 * sizeof(Entry *));
    }
  for (int each = 0; each < total; each++) {
    threads[each] = {};
    threads[each].now.of[each] = 1;
    getcontext(&contexts[each]);
    contexts[each].uc_stack = {.ss_sp = stacks[each], .ss_size = STACK};
    contexts[each].uc_link = &scheduler;
    makecontext(&contexts[each], start, 0);
  }
  for (bool moved = true; moved && outcome < DIVERGENCE;) {
    moved = false;
    for (int turn = 0; turn < total && outcome < DIVERGENCE; turn++) {
      current = setup[6] ? total - 1 - turn : turn;
      if (threads[current].state != Thread::READY) continue;
      moved = true;
      swapcontext(&scheduler, &contexts[current]);
      finish();
    }
    for (int block = 0; block < blocks; block++) try_barrier(block);
    for (int first = 0; first < total && outcome < DIVERGENCE; first += 32) try_arrival(first);
    for (int each = 0; each < total; each++)
      if (threads[each].state == Thread::IN_WARP) try_warp(each);
  }
  for (int each = 0; each < total && outcome < DIVERGENCE; each++)
    if (threads[each].state == Thread::IN_WARP || threads[each].state == Thread::ARRIVING) outcome |= DIVERGENCE;
  for (int each = 0; each < total && outcome < DIVERGENCE; each++)
    if (threads[each].state != Thread::DONE) outcome |= VOID;
  memcpy(results, memory[A][0], BYTES), memcpy(results + BYTES, memory[B_][0], BYTES);
  return outcome;
}
