// The emulator's runtime, as one translation unit so that the paths of an access inline.
// Each file uses only those above it, and what state.h declares. A process makes one run and then ends.

#include "state.h"

#include "support.c"
#include "floats.c"
#include "clocks.c"
#include "patterns.c"
#include "regions.c"
#include "threads.c"
#include "findings.c"
#include "screen.c"
#include "shadow.c"
#include "tracing.c"
#include "accesses.c"
#include "atomics.c"
#include "barriers.c"
#include "named_barriers.c"
#include "warps.c"
#include "tiles.c"
#include "copies.c"
#include "printing.c"
#include "scheduler.c"
