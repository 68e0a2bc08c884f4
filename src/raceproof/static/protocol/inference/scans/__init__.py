"""Finds the registers that hold a prefix sum, however the kernel computes it.

    s[t] = keep;  __syncthreads();
    for (d = 1; d < 256; d *= 2) { x = t >= d ? s[t - d] : 0;  __syncthreads();  s[t] += x;  __syncthreads(); }
    out[s[t] - 1] = value;

No shape of code is matched. With a known block size, a scan's addresses and branches depend only on the thread's
number. So `block_run` runs all threads of one block, with each unknown value as a symbol, and keeps sums of symbols
exact. `patterns` then looks for registers in which every thread has the sum over a range that follows from its number,
and inference uses that sum in place of an unknown. Like every rule for loads, this holds up to a run's first race.
"""
