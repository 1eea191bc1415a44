/* mma.sync, and the instructions that move its fragments.
 *
 * The manual's fragment layouts all follow one rule. A warp is eight groups of four lanes. A group
 * holds one row of A, or one column of B, of every eight, and each of its lanes holds the elements
 * that fit one register. Successive registers move down eight rows first, and then along. */
#include "tests/tools/ptxsim/instructions/matrix.h"

#include "tests/tools/ptxsim/instructions/lanewise.h"
#include "tests/tools/ptxsim/order/races.h"

#include <math.h>

enum { ROW_BYTES = 16 };

double element_value(const Type *type, uint64_t bits) {
    return type->format ? float_decode(type->format, bits) : (double)(int64_t)extend(type, bits);
}

unsigned per_register(const Type *type) {
    return type->bits >= 32 ? 1 : 32 / type->bits;
}

static void check_size(Warp *warp, const Instruction *in, unsigned index, unsigned wanted) {
    if (group_size(in, index) != wanted)
        fail(warp, 0, SIM_FAULT_PTX, "operand %u needs %u registers", index + 1, wanted);
}

void read_fragments(Warp *warp, const Product *product, unsigned index, const Type *type,
                    Line *lines, unsigned count) {
    unsigned packed = per_register(type);
    unsigned bands = count / 8;
    check_size(warp, product->in, index, count * product->depth / WARP_SIZE / packed);
    for (unsigned i = 0; i < count; i++)
        lines[i].undefined = false;
    for (unsigned r = 0; r < group_size(product->in, index); r++) {
        for (unsigned lane = 0; lane < WARP_SIZE; lane++) {
            Value value = get(warp, group(product->in, index)[r], lane);
            Line *line = &lines[lane / 4 + 8 * (r % bands)];
            double *values = &line->values[(size_t)(r / bands * 4 + lane % 4) * packed];
            line->undefined |= value.undefined != 0;
            for (unsigned i = 0; i < packed; i++)
                values[i] = element_value(type, value.bits >> i * type->bits);
        }
    }
}

/* The order and precision of the sum are unspecified; here it is in double and rounded once. */
uint64_t dot(const Product *product, const Line *a, const Line *b, double sum) {
    const Opcode *op = product->in->op;
    const FloatFormat *format = op->types[0]->format;
    if (format == &FORMAT_F64) {
        for (unsigned k = 0; k < product->depth; k++)
            sum = fma(a->values[k], b->values[k], sum);
        return f64_bits(sum);
    }
    double parts[4] = {sum, -0.0, -0.0, -0.0};
    for (unsigned k = 0; k < product->depth; k += 4)
        for (unsigned i = 0; i < 4; i++)
            parts[i] += a->values[k + i] * b->values[k + i];
    sum = (parts[0] + parts[2]) + (parts[1] + parts[3]);
    if (format)
        return float_encode(format, sum, ROUND_NEAREST, false);
    return has(op, MOD_satfinite) ? clamp_to_s32((int64_t)sum) : (uint64_t)(int64_t)sum;
}

/* A lane holds two neighbouring columns, of its group's row and then of the row eight below. */
static void accumulate_lane(Warp *warp, const Product *product, int addend, unsigned lane) {
    const Instruction *in = product->in;
    const Type *type = in->op->types[0];
    unsigned packed = per_register(type);
    unsigned count = group_size(in, 0);
    Value results[MAX_COLUMNS / 2];
    for (unsigned r = 0; r < count; r++) {
        Value old = addend < 0 ? (Value){0} : get(warp, group(in, (unsigned)addend)[r], lane);
        results[r] = (Value){0, all_if(old.undefined)};
        for (unsigned i = 0; i < packed; i++) {
            unsigned element = r * packed + i;
            const Line *a = &product->a[lane / 4 + 8 * (element / 2 % 2)];
            const Line *b = &product->b[element / 4 * 8 + lane % 4 * 2 + element % 2];
            unsigned shift = i * type->bits;
            uint64_t bits = dot(product, a, b, element_value(type, old.bits >> shift));
            results[r].bits |= (bits & in->op->mask) << shift;
            results[r].undefined |= (all_if(a->undefined || b->undefined) & in->op->mask) << shift;
        }
    }
    for (unsigned r = 0; r < count; r++)
        put(warp, in->operands[r], lane, results[r]);
}

void accumulate(Warp *warp, const Product *product, int addend) {
    const Type *type = product->in->op->types[0];
    unsigned count = product->rows * product->columns / WARP_SIZE / per_register(type);
    check_size(warp, product->in, 0, count);
    if (addend >= 0)
        check_size(warp, product->in, (unsigned)addend, count);
    for (unsigned lane = 0; lane < WARP_SIZE; lane++)
        accumulate_lane(warp, product, addend, lane);
}

static void run_multiply(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    const Opcode *op = in->op;
    Product *product = begin_product(warp, in);
    read_fragments(warp, product, 1, op->types[1], product->a, op->m);
    read_fragments(warp, product, 2, op->types[2], product->b, op->n);
    accumulate(warp, product, 3);
}

Product *begin_product(Warp *warp, const Instruction *in) {
    if (!warp->launch->product)
        warp->launch->product = pool_take(&warp->launch->pool, 1, sizeof(Product));
    Product *product = warp->launch->product;
    product->in = in;
    product->rows = in->op->m;
    product->columns = in->op->n;
    product->depth = in->op->k;
    return product;
}

static Value get_half(const Warp *warp, const Instruction *in, unsigned index, unsigned lane,
                      unsigned element) {
    Value pair = get(warp, group(in, index)[element / 2], lane);
    unsigned shift = 16 * (element % 2);
    return (Value){pair.bits >> shift & 0xFFFF, pair.undefined >> shift & 0xFFFF};
}

/* In m8n8k4 on f16, lanes 4q to 4q+3 and 4q+16 to 4q+19 work out a product of their own. Each holds
 * a whole line of a multiplicand, or if that is transposed one depth of four lines. */
static Line read_quad_line(const Warp *warp, const Instruction *in, unsigned index, unsigned quad,
                           unsigned line, bool transposed) {
    Line result = {0};
    for (unsigned k = 0; k < 4; k++) {
        unsigned lane = line / 4 * 16 + 4 * quad + (transposed ? k : line % 4);
        Value value = get_half(warp, in, index, lane, transposed ? line % 4 : k);
        result.values[k] = float_decode(&FORMAT_F16, value.bits);
        result.undefined |= value.undefined != 0;
    }
    return result;
}

static Value multiply_quad_element(Warp *warp, const Instruction *in, unsigned lane, unsigned i) {
    bool half = in->op->bits == 16;
    unsigned row = lane / 16 * 4 + (half ? lane % 4 : (lane & 1) + (i & 2));
    unsigned column = half ? i : (i & 5) + (lane & 2);
    const char *layouts = strstr(in->op->text, "k4.") + 3;
    Line a = read_quad_line(warp, in, 1, lane / 4 % 4, row, layouts[0] == 'c');
    Line b = read_quad_line(warp, in, 2, lane / 4 % 4, column, layouts[4] == 'r');
    Value c = half ? get_half(warp, in, 3, lane, i) : get(warp, group(in, 3)[i], lane);
    return (Value){dot(begin_product(warp, in), &a, &b, element_value(in->op->types[0], c.bits)),
                   all_if(a.undefined || b.undefined || c.undefined) & in->op->mask};
}

static void run_multiply_quads(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    unsigned packed = per_register(in->op->types[0]);
    for (unsigned index = 0; index < 4; index++)
        check_size(warp, in, index, index % 3 ? 2 : 8 / packed);
    Value results[WARP_SIZE][8] = {0};
    for (unsigned i = 0; i < 8 * WARP_SIZE; i++) {
        Value element = multiply_quad_element(warp, in, i / 8, i % 8);
        results[i / 8][i % 8 / packed].bits |= element.bits << 16 * (i % packed);
        results[i / 8][i % 8 / packed].undefined |= element.undefined << 16 * (i % packed);
    }
    for (unsigned i = 0; i < 8 / packed * WARP_SIZE; i++)
        put(warp, in->operands[i / WARP_SIZE], i % WARP_SIZE,
            results[i % WARP_SIZE][i / WARP_SIZE]);
}

/* Lanes 8i to 8i+7 give the addresses of the rows of matrix i. */
static unsigned locate_rows(Warp *warp, const Instruction *in, unsigned address_index,
                            Place *rows) {
    unsigned count = has(in->op, MOD_x4) ? 4 : has(in->op, MOD_x2) ? 2 : 1;
    check_size(warp, in, 1 - address_index, count);
    for (unsigned lane = 0; lane < 8 * count; lane++) {
        uint64_t address = address_operand(warp, lane, in, address_index);
        rows[lane] = locate(warp, lane, in->space, address, ROW_BYTES);
        if (rows[lane].space != SPACE_SHARED)
            fail(warp, lane, SIM_FAULT_ADDRESS, "matrices must be in shared memory");
    }
    return count;
}

/* The row and byte offset of one of a lane's two elements. */
static unsigned element_row(const Opcode *op, unsigned lane, unsigned half, unsigned *offset) {
    unsigned across = lane % 4 * 2 + half;
    *offset = 2 * (has(op, MOD_trans) ? lane / 4 : across);
    return has(op, MOD_trans) ? across : lane / 4;
}

static void run_load_matrix(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    Place rows[WARP_SIZE];
    unsigned count = locate_rows(warp, in, 1, rows);
    /* CUTLASS stores over what the warp has just loaded, with no bar.warp.sync between. */
    Access access = warp->launch->is_strict ? ACCESS_READ : ACCESS_COLLECTIVE;
    Accessor reader = warp_accessor(warp, TRACK_READS, access);
    for (unsigned row = 0; row < 8 * count; row++)
        record_access(&reader, &rows[row], false);
    for (unsigned matrix = 0; matrix < count; matrix++) {
        for (unsigned lane = 0; lane < WARP_SIZE; lane++) {
            Value value = {0};
            for (unsigned half = 0, offset = 0; half < 2; half++) {
                unsigned row = 8 * matrix + element_row(in->op, lane, half, &offset);
                Value element = place_load(&rows[row], offset, 2);
                value.bits |= element.bits << 16 * half;
                value.undefined |= element.undefined << 16 * half;
            }
            put(warp, in->operands[matrix], lane, value);
        }
    }
}

static void run_store_matrix(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    Place rows[WARP_SIZE];
    unsigned count = locate_rows(warp, in, 0, rows);
    for (unsigned matrix = 0; matrix < count; matrix++) {
        for (unsigned lane = 0; lane < WARP_SIZE; lane++) {
            Value value = get(warp, group(in, 1)[matrix], lane);
            for (unsigned half = 0, offset = 0; half < 2; half++) {
                Place place = rows[8 * matrix + element_row(in->op, lane, half, &offset)];
                Value element = {value.bits >> 16 * half, value.undefined >> 16 * half};
                place.bytes += offset;
                place.state += offset;
                place.address += offset;
                place.size = 2;
                begin_access(warp, lane, &place, ACCESS_WRITE, &element.bits);
                place_store(&place, 0, 2, element);
            }
        }
    }
}

static void run_transpose(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    Value results[WARP_SIZE] = {0};
    for (unsigned lane = 0; lane < WARP_SIZE; lane++) {
        for (unsigned half = 0, offset = 0; half < 2; half++) {
            unsigned row = element_row(in->op, lane, half, &offset);
            Value source = get(warp, operand(in, 1), 4 * row + offset / 4);
            unsigned shift = 8 * (offset % 4);
            results[lane].bits |= (source.bits >> shift & 0xFFFF) << 16 * half;
            results[lane].undefined |= (source.undefined >> shift & 0xFFFF) << 16 * half;
        }
    }
    for (unsigned lane = 0; lane < WARP_SIZE; lane++)
        put(warp, operand(in, 0), lane, results[lane]);
}

#define MMA "mma sync aligned row col "
#define FP8 "e4m3|e5m2"
#define FP8_6_4 FP8 "|e3m2|e2m3|e2m1"
#define SCALED_FP4 MMA "m16n8k64 kind::mxf4nvf4 block_scale f32 e2m1 e2m1 f32 "
#define MATRICES "sync aligned m8n8 x1|x2|x4 trans? shared|shared::cta? b16"

const Form MATRIX_FORMS[] = {
    {MMA "m16n8k8|m16n8k16 f16 f16 f16 f16", "DSSS", run_multiply},
    {MMA "m16n8k8|m16n8k16 f32 f16 f16 f32", "DSSS", run_multiply},
    {MMA "m16n8k8|m16n8k16 f32 bf16 bf16 f32", "DSSS", run_multiply},
    {MMA "m16n8k4|m16n8k8 f32 tf32 tf32 f32", "DSSS", run_multiply},
    {MMA "m16n8k16|m16n8k32 f16|f32 " FP8 " " FP8 " f16|f32", "DSSS", run_multiply},
    {MMA "m16n8k32 kind::f8f6f4 f16|f32 " FP8_6_4 " " FP8_6_4 " f16|f32", "DSSS", run_multiply},
    {MMA "m16n8k32 kind::mxf8f6f4 block_scale scale_vec::1X f32 " FP8 " " FP8 " f32 ue8m0",
     "DSSSsSsS", run_scaled_multiply},
    {SCALED_FP4 "scale_vec::2X ue8m0", "DSSSsSsS", run_scaled_multiply},
    {SCALED_FP4 "scale_vec::4X ue4m3", "DSSSsSsS", run_scaled_multiply},
    {MMA "m8n8k4|m16n8k4|m16n8k8|m16n8k16 rn? f64 f64 f64 f64", "DSSS", run_multiply},
    {MMA "m8n8k16|m16n8k16|m16n8k32 satfinite? s32 u8|s8 u8|s8 s32", "DSSS", run_multiply},
    {MMA "m8n8k32|m16n8k32|m16n8k64 satfinite? s32 u4|s4 u4|s4 s32", "DSSS", run_multiply},
    {"mma sync aligned m8n8k4 row|col row|col f16 f16 f16 f16", "DSSS", run_multiply_quads},
    {"mma sync aligned m8n8k4 row|col row|col f32 f16 f16 f32", "DSSS", run_multiply_quads},
    {"ldmatrix " MATRICES, "Da", run_load_matrix},
    {"stmatrix " MATRICES, "aS", run_store_matrix},
    {"movmatrix sync aligned m8n8 trans b16", "ds", run_transpose},
    {NULL},
};
