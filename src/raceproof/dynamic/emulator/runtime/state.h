// The types and the global state of a run. Functions named rp_* are called by generated code or by Python.
//
// Words used throughout:
//   site    an instruction's number; region: an allocation's (see program.py)
//   serial  a block's number in the order in which blocks start
//   agent   whatever makes accesses: a thread, its asynchronous copies, or some of its operations (operations.c)
//   time    a block's counter. An access is stamped with it, and a clock tells up to which time each agent is known.
//   phase   the stretch between two barriers

#include <setjmp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "abi.h"

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int64_t i64;

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#define likely(x) __builtin_expect(!!(x), 1)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define EACH_BIT(bit, mask) \
    for (u64 rest_ = (mask), bit; rest_ && (bit = __builtin_ctzll(rest_), 1); rest_ &= rest_ - 1)

enum {
    WARP_SIZE = 32,
    MAX_THREADS = 1024,
    NAMED_BARRIERS = 48,  // PTX has 16, and the rest stand for a block's split barrier and for wide tiles
    // An agent makes accesses: thread t is agent t, and its asynchronous copies are agent COPIER + t.
    COPIER = MAX_THREADS,
    // In a clock, this agent's time is that of the last block barrier known.
    WHOLE_BLOCK = 2 * MAX_THREADS,
    BLOCK_START,  // in a cluster, this one's time is 1 once the block is known to have started
    FIRST_OPERATION,
    AGENT_BITS = 12,
    PLANE_SHIFT = 16,  // with operations, an agent has this many bits, and its plane lies above them
    WARPGROUP_SIZE = 128,
    MAX_CLUSTER_SIZE = 16,
    QUEUES = GROUPS_TENSOR_STORES + 1,
};

// What the runtime's own work counts for, in steps. One step is about one instruction of the kernel.
enum { SWITCH_STEPS = 48, CELL_STEPS = 48, RECORD_STEPS = 12, NODE_STEPS = 64, CHUNK_STEPS = 256 };
enum { WINDOW_STEPS = 128, PAGE_STEPS = 4096 };
// The limits are checked this often, and a thread that has run for this long lets the others go on.
enum { SLICE = 1 << 18 };

// What a fence or an atomic reaches.
enum { IN_BLOCK, IN_CLUSTER, IN_DEVICE, LEVELS };

typedef u32 Handle;  // a place in the arena; 0 is none
typedef Handle Clock;

// A thread's private memory, held from its start to its end. Generated code knows the fields from `geometry` on.
typedef struct Frame {
    struct Frame *next_free;
    u8 *locals, *locals_written;
    u32 *group_ends;  // a ring: how many copies had been issued at each commit
    u32 geometry[15];
    u32 resume;   // the barrier at which the thread goes on, or 0 for the start
    u64 slots[];  // source variables, and then the values that outlive a barrier
} Frame;

typedef struct Fiber {
    void *stack_pointer;
    struct Fiber *next_free;
} Fiber;

// The unwritten bits of what a lane gives to a shuffle or a vote, or gets from it. See unwritten.c.
typedef struct {
    u32 origin, bits;
} LaneMarks;

typedef struct Thread {
    struct Thread *next;
    Frame *at_barrier;  // its frame, if it can go on without a stack of its own
    u32 id, site;       // the site at which it last waited or took a slow path
    Frame *frame;
    Fiber *fiber;  // while it waits anywhere but at a block barrier
    Clock clock;   // what is ordered before it, apart from by its own block's barriers
    Clock fenced[LEVELS];    // what its atomic writes release
    Clock observed[LEVELS];  // what its next fence acquires
    u32 copies, groups;
    u32 arrived_in;  // the phase of its last arrival at a named barrier
    u64 polled, polled_before;  // digests of what this round of a waiting loop read, and the round before
    u64 tested;                 // what `polled` would be if the round had only tested mbarriers
    const struct PhaseBarrier *awaited;  // by its last test, if that failed
    u32 awaited_at;
    u64 meeting, operands[3], result;
    LaneMarks offered, taken;
    bool astray;  // an uninitialised value has decided one of its branches or addresses
} Thread;

typedef struct {
    Thread *first, *last;
} Queue;

typedef struct {
    u32 live, masked, parked;  // lanes: not ended; waiting with a mask; waiting without one
} WarpState;

// Who has arrived in this phase of a counted barrier.
typedef struct {
    Clock clock;
    u64 members, members_before;  // digests
} Arrivals;

// A warp's latest arrival at a named barrier.
typedef struct {
    u32 thread, site;
} Arrival;

typedef struct {
    u32 arrived, expected, votes, phase;
    u32 warps, reduction;  // of this phase: a bit for each warp that has arrived, and their REDUCE_*
    Arrivals arrivals;
    Clock completed;
    Queue waiting;
} NamedBarrier;

// One block's copy of a shared allocation. Only the first `ready` bytes have been filled.
typedef struct {
    u8 *data, *written;
    void *cells;
    u64 ready;
    u8 *unwritten_bits;  // the first `marked` of these are those of the block whose serial is `marked_for` - 1
    u32 *origins, marked, marked_for;
} Instance;

// What a thread keeps of its asynchronous operations and its cluster's barrier.
typedef struct {
    u32 issued[QUEUES], groups[QUEUES];
    u32 cluster_arrivals, cluster_waits, cluster_site;
    bool cluster_aligned, uses_tensor_core;
    Clock tensor_fenced;  // its clock at its last tcgen05.fence::after_thread_sync
    u32 registers[MAX_ACCUMULATORS + 4];
} Issuer;

// The asynchronous operation whose accesses are being made. Its agent is 0 if there is none.
typedef struct {
    u32 agent, time, value;
    bool supersedes;  // whoever sees its write complete is ordered after the accesses that it overwrote
    struct Writers *writers;
} Operation;

typedef struct Block {
    struct Block *next;
    u32 serial;  // blocks are numbered as they start
    u32 live, phase;
    u32 time;  // advances at each barrier and release
    u64 stamp, first_stamp;
    Queue ready, yielded, waiting;
    struct {
        u32 arrived, votes, site, result;
        u64 instance;  // a digest of the site and the loop rounds; 0 while nobody waits
        bool whole_grid;
    } barrier;
    bool preempted, screened_thread_left;
    u32 busy_warps, faulted_warps;
    u64 named_in_use;
    u32 index[3];
    Thread *threads;
    Instance *instances;
    u32 *left;
    Arrival (*arrivals)[MAX_THREADS / WARP_SIZE];  // by barrier and warp
    WarpState warps[MAX_THREADS / WARP_SIZE];
    NamedBarrier named[NAMED_BARRIERS];
    // The rest is for a kernel with clusters or asynchronous operations.
    struct Cluster *cluster;
    u32 rank, agent_count;
    bool has_ended;
    Clock at_end;  // what its threads knew when they exited
    Issuer *issuers;
    u32 *group_ends;  // for each thread and queue, a ring as in a frame
    struct Product *products;
    u32 products_issued[MAX_THREADS / WARPGROUP_SIZE];
    u32 columns, columns_ever, allocated_at;  // of tensor memory: a bit for each 32, and when some were last taken
} Block;

// What is remembered of a block for as long as its accesses may matter.
typedef struct {
    u32 *left;  // for each thread, the time of the last barrier before it ended
    u32 barrier_time, grid_time;
    u32 published;  // the time of its last release to other blocks; 0 if it has made none
    bool finished;
} History;

// The fast path of an access to a region: one of SHADOW_*, or one of these.
enum { PATH_LOCAL = SHADOW_EXACT + 1, PATH_OBSERVED };

typedef struct {
    // The stretch of memory that was used last.
    u64 window, length;
    u8 *data;
    void *cells;
    u64 screened_words, plain_words;  // its length in words if its path is the screen's, or needs no check
    u8 path, shadow, granule_bits;
    u8 atomic_width;  // of the atomics that the screen has seen here; 0 before the first
    bool across_blocks, read_uninitialised, has_cells;
    u32 parent;  // for what a pointer in memory points to: the region that holds the pointer
    const RegionPlan *plan;
    u64 size, salt;
    i64 parent_offset;
    u64 locals_offset;
    u8 *initial;  // shared
    u64 common_pointee;
    i64 touched_low, touched_high;
} __attribute__((aligned(128))) Region;

static Plan plan;
static Region regions[MAX_REGIONS];
static History *history;
static Block *block;
static Thread *current;
static Operation operation;
static u32 block_size;
static u64 stamp;  // of the current thread, for the screen
static u64 accesses, steps, next_check;
static bool screened;  // the screen has seen an access of the current thread since its last barrier
static bool acquired, schedule_dependent, invented, faulted;

// Steps left before the current thread must let others run.
EXPORT i64 rp_fuel;

_Noreturn static void freeze(u32 site);
static void check_limits(u32 site);
static u64 block_number(u32 serial);
static Block *block_of_rank(u32 rank);
static u32 thread_behind(u32 serial, u32 agent);
static void check_lifetime(u64 address, u32 kind, u32 site);
static void await_warpgroup(u32 products, u32 site);

INLINE u32 traits_of(u32 site) { return ((u8 *)plan.traits)[site]; }
