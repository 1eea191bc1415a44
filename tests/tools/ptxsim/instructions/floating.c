/* Floating-point arithmetic, exact and approximate. */
#include "tests/tools/ptxsim/instructions/lanewise.h"

#include <fenv.h>
#include <math.h>

static const FloatFormat *format_of(const Opcode *op) {
    return op->types[0]->format;
}

/* Reads one element of the instruction's last type. */
double read_float(const Opcode *op, uint64_t bits) {
    const FloatFormat *format = op->source_type->format;
    return float_decode(format, has(op, MOD_ftz) ? float_flush(format, bits) : bits);
}

static uint64_t write_float(const Opcode *op, double value) {
    if (has(op, MOD_sat))
        value = value > 1 ? 1 : value > 0 ? value : 0;
    if (has(op, MOD_relu) && value < 0)
        value = 0;
    uint64_t bits = float_encode(format_of(op), value, op->rounding, false);
    return has(op, MOD_ftz) ? float_flush(format_of(op), bits) : bits;
}

/* Adds in double but rounds to odd, so that rounding again to a narrower format is exact. */
static double sticky_sum(const Opcode *op, double a, double b) {
    double sum = a + b;
    if (sum == 0 && op->rounding == ROUND_DOWN)
        return -(-a - b);
    double part = sum - a;
    double error = (a - (sum - part)) + (b - part);
    if (!isfinite(sum) || error == 0 || (f64_bits(sum) & 1))
        return sum;
    return nextafter(sum, error > 0 ? INFINITY : -INFINITY);
}

/* These serve every format narrower than f64. A double holds their products exactly, and their
 * quotients and roots closely enough never to be mistaken for a narrower number or a tie. */
uint64_t float_add(const Opcode *op, Sources s) {
    return write_float(op, sticky_sum(op, read_float(op, s.a), read_float(op, s.b)));
}

static uint64_t float_subtract(const Opcode *op, Sources s) {
    return write_float(op, sticky_sum(op, read_float(op, s.a), -read_float(op, s.b)));
}

static uint64_t float_multiply(const Opcode *op, Sources s) {
    return write_float(op, read_float(op, s.a) * read_float(op, s.b));
}

static uint64_t float_fused(const Opcode *op, Sources s) {
    double product = read_float(op, s.a) * read_float(op, s.b);
    return write_float(op, sticky_sum(op, product, read_float(op, s.c)));
}

LANEWISE(add, each_element(op, s, float_add))
LANEWISE(subtract, each_element(op, s, float_subtract))
LANEWISE(multiply, each_element(op, s, float_multiply))
LANEWISE(fused, each_element(op, s, float_fused))
LANEWISE(divide, write_float(op, read_float(op, s.a) / read_float(op, s.b)))
LANEWISE(reciprocal, write_float(op, 1 / read_float(op, s.a)))
LANEWISE(root, write_float(op, sqrt(read_float(op, s.a))))

/* Mixed precision: the last operand is f32, like the result. */
static uint64_t add_to_f32(const Opcode *op, double narrow, uint64_t wide) {
    return write_float(op, sticky_sum(op, narrow, as_f32(wide)));
}

LANEWISE(add_mixed, add_to_f32(op, read_float(op, s.a), s.b))
LANEWISE(subtract_mixed, add_to_f32(op, read_float(op, s.a), f32_bits(-as_f32(s.b))))
LANEWISE(fused_mixed, add_to_f32(op, read_float(op, s.a) * read_float(op, s.b), s.c))

LANEWISE(add_f32, f32_bits(as_f32(s.a) + as_f32(s.b)))
LANEWISE(subtract_f32, f32_bits(as_f32(s.a) - as_f32(s.b)))
LANEWISE(multiply_f32, f32_bits(as_f32(s.a) * as_f32(s.b)))
LANEWISE(fused_f32, f32_bits(fmaf(as_f32(s.a), as_f32(s.b), as_f32(s.c))))

LANEWISE(add_f64, f64_bits(as_f64(s.a) + as_f64(s.b)))
LANEWISE(subtract_f64, f64_bits(as_f64(s.a) - as_f64(s.b)))
LANEWISE(multiply_f64, f64_bits(as_f64(s.a) * as_f64(s.b)))
LANEWISE(fused_f64, f64_bits(fma(as_f64(s.a), as_f64(s.b), as_f64(s.c))))
LANEWISE(divide_f64, f64_bits(as_f64(s.a) / as_f64(s.b)))
LANEWISE(reciprocal_f64, f64_bits(1 / as_f64(s.a)))
LANEWISE(root_f64, f64_bits(sqrt(as_f64(s.a))))

/* f64 has nothing wider to work in, so the host's own rounding modes serve. */
static void run_f64(Warp *warp, const Instruction *in, LaneMask lanes) {
    static const int MODES[] = {
        [ROUND_ZERO] = FE_TOWARDZERO, [ROUND_DOWN] = FE_DOWNWARD, [ROUND_UP] = FE_UPWARD};
    bool directed = in->op->rounding != ROUND_NEAREST;
    if (directed)
        fesetround(MODES[in->op->rounding]);
    run_lanewise(warp, in, lanes);
    if (directed)
        fesetround(FE_TONEAREST);
}

static uint64_t sign_bit(const Opcode *op) {
    return UINT64_C(1) << (op->bits - 1);
}

static uint64_t flushed(const Opcode *op, uint64_t bits) {
    return has(op, MOD_ftz) ? float_flush(format_of(op), bits) : bits;
}

static uint64_t float_negate(const Opcode *op, Sources s) {
    return flushed(op, s.a) ^ sign_bit(op);
}

static uint64_t float_absolute(const Opcode *op, Sources s) {
    return flushed(op, s.a) & ~sign_bit(op);
}

static uint64_t extreme(const Opcode *op, Sources s, bool wants_larger) {
    double a = read_float(op, s.a);
    double b = read_float(op, s.b);
    bool negative = signbit(a) != signbit(b);
    if (has(op, MOD_abs)) {
        a = fabs(a);
        b = fabs(b);
    }
    bool a_is_less = a < b || (a == b && signbit(a));
    double result = a_is_less == wants_larger ? b : a;
    if (isnan(a) || isnan(b))
        result = has(op, MOD_NaN) ? NAN : isnan(a) ? b : a;
    return write_float(op, has(op, MOD_xorsign) && negative ? -result : result);
}

uint64_t float_min(const Opcode *op, Sources s) {
    return extreme(op, s, false);
}

uint64_t float_max(const Opcode *op, Sources s) {
    return extreme(op, s, true);
}

static bool is_of_class(const Opcode *op, uint64_t bits) {
    double value = read_float(op, bits);
    bool subnormal = value != 0 && read_float(op, float_flush(format_of(op), bits)) == 0;
    return (has(op, MOD_finite) && isfinite(value)) || (has(op, MOD_infinite) && isinf(value)) ||
           (has(op, MOD_number) && !isnan(value)) || (has(op, MOD_notanumber) && isnan(value)) ||
           (has(op, MOD_normal) && isfinite(value) && !subnormal) ||
           (has(op, MOD_subnormal) && subnormal);
}

LANEWISE(negate, each_element(op, s, float_negate))
LANEWISE(absolute, each_element(op, s, float_absolute))
LANEWISE(copy_sign, (s.a & sign_bit(op)) | (s.b & ~sign_bit(op)))
LANEWISE(minimum, each_element(op, s, float_min))
LANEWISE(maximum, each_element(op, s, float_max))
LANEWISE(classify, is_of_class(op, s.a))

/* From sm_100 on there may be a third operand, which is taken in by a second pass. */
static void run_extreme(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (in->group_count == 3) {
        run_lanewise(warp, in, lanes);
        return;
    }
    Register first[] = {REGISTER_SINK, operand(in, 1), operand(in, 2)};
    Register second[] = {operand(in, 0), REGISTER_SINK, operand(in, 3)};
    run_lanewise(warp, &(Instruction){in->op, first, .group_count = 3}, lanes);
    run_lanewise(warp, &(Instruction){in->op, second, .group_count = 3}, lanes);
}

/* A fixed function of the operands, from -1 to 1. */
static double noise(const Opcode *op, Sources s) {
    uint64_t hash = scramble(scramble((s.a & op->mask) + 1) ^ (s.b & op->mask));
    return (double)(int64_t)hash * 0x1p-63;
}

static double unit_in_last_place(const Opcode *op, double value) {
    const FloatFormat *format = format_of(op);
    int lowest = 2 - (1 << (format->exponent_bits - 1));
    int exponent = ilogb(value) > lowest ? ilogb(value) : lowest;
    return ldexp(1, exponent - format->fraction_bits);
}

/* Gives a result up to `bound` away from `exact`. The special cases that the manual lists, which
 * all have a zero or an infinity in them, stay exact. */
static uint64_t perturb(const Opcode *op, Sources s, double exact, double bound) {
    double input = read_float(op, s.a);
    uint64_t nearest = write_float(op, exact);
    if (input == 0 || isinf(input) || exact == 0 || !isfinite(exact))
        return nearest;
    uint64_t moved = write_float(op, exact + bound * noise(op, s));
    double result = float_decode(format_of(op), moved);
    bool within = fabs(result - exact) <= bound && result * exact > 0;
    return within ? moved : nearest;
}

static uint64_t within_ulps(const Opcode *op, Sources s, double exact, double ulps) {
    bool ordinary = isfinite(exact) && exact != 0;
    uint64_t moved = perturb(op, s, exact, ordinary ? ulps * unit_in_last_place(op, exact) : 0);
    /* The manual counts from the correctly rounded result, and floats below a power of two are
     * twice as dense as those above. */
    uint64_t nearest = write_float(op, exact);
    return (double)(moved > nearest ? moved - nearest : nearest - moved) <= ulps ? moved : nearest;
}

static uint64_t within_ratio(const Opcode *op, Sources s, double exact, double bound_log2) {
    return perturb(op, s, exact, fabs(exact) * exp2(bound_log2));
}

static uint64_t rough_divide(const Opcode *op, Sources s) {
    double a = read_float(op, s.a);
    double b = read_float(op, s.b);
    if (!has(op, MOD_full) && fabs(b) > 0x1p126)
        return write_float(op, a * copysign(0, b));
    return within_ulps(op, s, a / b, 2);
}

static uint64_t rough_exp2(const Opcode *op, Sources s) {
    double exact = exp2(read_float(op, s.a));
    /* The manual does not promise exact powers of two, but CUDA's own tanh and erf rely on them. */
    bool whole = read_float(op, s.a) == trunc(read_float(op, s.a));
    if (op->bits == 32)
        return within_ulps(op, s, exact, whole ? 0 : 2);
    return within_ratio(op, s, exact, format_of(op) == &FORMAT_F16 ? -9.9 : -7);
}

static uint64_t rough_log2(const Opcode *op, Sources s) {
    double exact = log2(read_float(op, s.a));
    return perturb(op, s, exact, 0x1p-22 * fmax(1, fabs(exact)));
}

static uint64_t rough_wave(const Opcode *op, Sources s, double (*wave)(double)) {
    double angle = read_float(op, s.a);
    double turns = fabs(angle) / (2 * M_PI);
    double bound = turns <= 1 ? exp2(-20.5) : exp2(-14.7) * fmax(1, turns / 50);
    return perturb(op, s, wave(angle), fmin(bound, 1));
}

static uint64_t rough_tanh(const Opcode *op, Sources s) {
    double exact = tanh(read_float(op, s.a));
    if (op->bits == 32)
        return within_ratio(op, s, exact, -11);
    return perturb(op, s, exact, exp2(format_of(op) == &FORMAT_F16 ? -10.987 : -8));
}

/* The flushing f64 approximations read and write only the upper 32 bits. */
static uint64_t rough_upper_word(const Opcode *op, Sources s, bool takes_root) {
    uint64_t upper = ~(uint64_t)UINT32_MAX;
    double input = read_float(op, isnan(as_f64(s.a)) ? s.a : s.a & upper);
    return within_ratio(op, s, 1 / (takes_root ? sqrt(input) : input), -22) & upper;
}

LANEWISE(approximate_divide, rough_divide(op, s))
LANEWISE(approximate_reciprocal, within_ulps(op, s, 1 / read_float(op, s.a), 1))
LANEWISE(approximate_root, within_ratio(op, s, sqrt(read_float(op, s.a)), -23))
LANEWISE(approximate_inverse_root,
         within_ratio(op, s, 1 / sqrt(read_float(op, s.a)), op->bits == 32 ? -22.9 : -52))
LANEWISE(upper_reciprocal, rough_upper_word(op, s, false))
LANEWISE(upper_inverse_root, rough_upper_word(op, s, true))
LANEWISE(approximate_exp2, each_element(op, s, rough_exp2))
LANEWISE(approximate_log2, rough_log2(op, s))
LANEWISE(approximate_sin, rough_wave(op, s, sin))
LANEWISE(approximate_cos, rough_wave(op, s, cos))
LANEWISE(approximate_tanh, each_element(op, s, rough_tanh))

#define NARROW_TYPES "f32|f32x2|" HALF_TYPES
#define ANY_FLOAT "f32|f64|" HALF_TYPES

/* The first match wins, so the plain f32 forms come before the general ones. */
const Form FLOAT_FORMS[] = {
    {"add rn? f32", "dss", run_lanewise, add_f32},
    {"sub rn? f32", "dss", run_lanewise, subtract_f32},
    {"mul rn? f32", "dss", run_lanewise, multiply_f32},
    {"fma|mad rn f32", "dsss", run_lanewise, fused_f32},
    {"add " FLOAT_ROUNDINGS "? ftz? sat? " NARROW_TYPES, "dss", run_lanewise, add},
    {"sub " FLOAT_ROUNDINGS "? ftz? sat? " NARROW_TYPES, "dss", run_lanewise, subtract},
    {"mul " FLOAT_ROUNDINGS "? ftz? sat? " NARROW_TYPES, "dss", run_lanewise, multiply},
    {"fma|mad " FLOAT_ROUNDINGS " ftz? sat|relu? " NARROW_TYPES, "dsss", run_lanewise, fused},
    {"add " FLOAT_ROUNDINGS "? sat? f32 f16|bf16", "dsw", run_lanewise, add_mixed},
    {"sub " FLOAT_ROUNDINGS "? sat? f32 f16|bf16", "dsw", run_lanewise, subtract_mixed},
    {"fma " FLOAT_ROUNDINGS " sat? f32 f16|bf16", "dssw", run_lanewise, fused_mixed},
    {"div " FLOAT_ROUNDINGS " ftz? f32", "dss", run_lanewise, divide},
    {"rcp " FLOAT_ROUNDINGS " ftz? f32", "ds", run_lanewise, reciprocal},
    {"sqrt " FLOAT_ROUNDINGS " ftz? f32", "ds", run_lanewise, root},
    {"add " FLOAT_ROUNDINGS "? f64", "dss", run_f64, add_f64},
    {"sub " FLOAT_ROUNDINGS "? f64", "dss", run_f64, subtract_f64},
    {"mul " FLOAT_ROUNDINGS "? f64", "dss", run_f64, multiply_f64},
    {"fma|mad " FLOAT_ROUNDINGS " f64", "dsss", run_f64, fused_f64},
    {"div " FLOAT_ROUNDINGS " f64", "dss", run_f64, divide_f64},
    {"rcp " FLOAT_ROUNDINGS " f64", "ds", run_f64, reciprocal_f64},
    {"sqrt " FLOAT_ROUNDINGS " f64", "ds", run_f64, root_f64},
    {"neg ftz? " ANY_FLOAT, "ds", run_lanewise, negate},
    {"abs ftz? " ANY_FLOAT, "ds", run_lanewise, absolute},
    {"copysign f32|f64", "dss", run_lanewise, copy_sign},
    {"min ftz? NaN? xorsign? abs? " ANY_FLOAT, "dss?s", run_extreme, minimum},
    {"max ftz? NaN? xorsign? abs? " ANY_FLOAT, "dss?s", run_extreme, maximum},
    {"testp finite|infinite|number|notanumber|normal|subnormal f32|f64", "ds", run_lanewise,
     classify},
    {"div approx|full ftz? f32", "dss", run_lanewise, approximate_divide},
    {"rcp approx ftz? f32", "ds", run_lanewise, approximate_reciprocal},
    {"rcp approx ftz f64", "ds", run_lanewise, upper_reciprocal},
    {"sqrt approx ftz? f32", "ds", run_lanewise, approximate_root},
    {"rsqrt approx ftz f64", "ds", run_lanewise, upper_inverse_root},
    {"rsqrt approx ftz? f32|f64", "ds", run_lanewise, approximate_inverse_root},
    {"ex2 approx ftz? f32|" HALF_TYPES, "ds", run_lanewise, approximate_exp2},
    {"lg2 approx ftz? f32", "ds", run_lanewise, approximate_log2},
    {"sin approx ftz? f32", "ds", run_lanewise, approximate_sin},
    {"cos approx ftz? f32", "ds", run_lanewise, approximate_cos},
    {"tanh approx f32|" HALF_TYPES, "ds", run_lanewise, approximate_tanh},
    {NULL},
};
