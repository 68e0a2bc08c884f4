// Watches float results that a GPU may compute differently (see dynamic/rounding.py).
//
// Each site that gives such a result is reported. If the plan has a nudge for the site, the result is also moved that
// way, as far as the GPU's could lie.

static u8 *inexact_sites;

// Gives the site's nudge: 1, -1 or 0.
static int note_inexact(u32 site) {
    if (!inexact_sites) inexact_sites = allocate(plan.site_count);
    if (!inexact_sites[site]) EMIT(EVENT_INEXACT, site);
    inexact_sites[site] = 1;
    return plan.nudges ? ((int8_t *)plan.nudges)[site] : 0;
}

// An f32 operand or result, which fast math flushes if it is subnormal.
EXPORT float rp_flushable(float x, u32 site) {
    bool subnormal = x != 0 && __builtin_fabsf(x) < 0x1p-126f;
    return subnormal && note_inexact(site) < 0 ? x * 0.0f : x;
}

// The bits of a NaN are unspecified, and its sign stands for them.
EXPORT double rp_approximate(double x, double relative, double absolute, u32 site) {
    if (x != x) return note_inexact(site) < 0 ? -x : x;
    double error = __builtin_fabs(x) * relative + absolute;
    if (!relative) return x;
    int nudge = note_inexact(site);
    return nudge && !__builtin_isinf(x) ? x + nudge * error : x;
}

// Fusing a product changes nothing if it needed no rounding. `unit` is the relative size of its last place.
EXPORT double rp_product(double product, double left, double right, double unit, u32 site) {
    bool underflows = __builtin_fabs(product) < 0x1p-960 && left && right;
    bool exact = !underflows && __builtin_fma(left, right, -product) == 0;
    return rp_approximate(product, exact ? 0 : unit, 0, site);
}
