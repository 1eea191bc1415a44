/* tcgen05.mma: a product that one thread issues, and whose sums are in tensor memory.
 *
 * Each lane of tensor memory sums one row. With 128 rows in a block, lane i has row i. One block's
 * 64 rows take 16 lanes of every 32. A pair's blocks of 64 rows have the left half of their columns
 * in lanes 0 to 63, and the right half in the rest. Each block of a pair holds half of B. */
#include "tests/tools/ptxsim/instructions/lanewise.h"
#include "tests/tools/ptxsim/instructions/shared_matrix.h"
#include "tests/tools/ptxsim/machine/forms.h"
#include "tests/tools/ptxsim/machine/tensor_memory.h"

#include <inttypes.h>
#include <math.h>

enum { OPERAND_D, OPERAND_A, OPERAND_B, OPERAND_DESCRIPTOR, OPERAND_SCALES };
enum { SUM_F16, SUM_F32, SUM_S32 };
enum { DEPTH_COLUMNS = DEPTH_BYTES / 4 };

/* The fields of an instruction descriptor that a kind has no use for, which must be zero. */
#define RESERVED UINT32_C(0xE0800047)
#define RESERVED_SCALED UINT32_C(0x8700004F)
#define SATURATE UINT32_C(0x8)
#define NEGATE UINT32_C(0x6000)
#define TRANSPOSE UINT32_C(0x18000)

typedef struct {
    const char *name;
    const char *types[8]; /* by their numbers in the descriptor */
    unsigned sums;        /* a bit for each type of sum */
    unsigned depth;
    uint32_t reserved;
} Kind;

#define NARROW_FLOATS \
    { "e4m3", "e5m2", NULL, "e2m3", "e3m2", "e2m1x2" }

static const Kind KINDS[] = {
    {"::f16", {"f16", "bf16"}, 1 << SUM_F16 | 1 << SUM_F32, 16, RESERVED | SATURATE},
    {"::tf32", {[2] = "tf32"}, 1 << SUM_F32, 8, RESERVED | SATURATE},
    {"::f8f6f4", NARROW_FLOATS, 1 << SUM_F16 | 1 << SUM_F32, 32, RESERVED | SATURATE},
    {"::i8", {"u8", "s8"}, 1 << SUM_S32, 32, RESERVED | NEGATE},
    {"::mxf8f6f4", NARROW_FLOATS, 1 << SUM_F32, 32, RESERVED_SCALED},
    {"::mxf4", {[1] = "e2m1x2"}, 1 << SUM_F32, 64, RESERVED_SCALED | TRANSPOSE},
};

/* Too large for the stack. */
typedef struct TensorProduct {
    Warp *warp;
    unsigned lane;
    const Instruction *in;
    const Kind *kind;
    uint32_t descriptor;
    unsigned blocks, rows, columns; /* rows of one block, and columns of the whole product */
    unsigned sum_type;
    Packing packings[2];
    unsigned scale_count; /* for each line; 0 without scales */
    TensorAccess reader;
    Line a[TENSOR_LANES]; /* by row, or if A is in tensor memory by lane */
    Line b[MAX_COLUMNS];
    Line scaled_b[MAX_COLUMNS];
} TensorProduct;

static const Type *type_named(const char *name) {
    return type_find(name, strlen(name));
}

SharedMatrix tcgen05_matrix(Warp *warp, unsigned lane, const Block *block, unsigned index) {
    static const uint64_t FIXED_BITS = UINT64_C(0x1FF1C000C000C000);
    uint64_t descriptor = need(warp, operand(warp->launch->current, index), lane, "a descriptor");
    unsigned swizzle = descriptor >> 61;
    if ((descriptor & FIXED_BITS) != UINT64_C(1) << 46 || (swizzle % 2 && swizzle != 1))
        fail(warp, lane, SIM_FAULT_KERNEL, "invalid shared memory descriptor 0x%016" PRIx64,
             descriptor);
    SharedMatrix matrix = decode_shared_matrix(block, descriptor);
    if (swizzle == 1) {
        matrix.row_bytes = 128;
        matrix.swizzles_32_bytes = true;
    }
    if (matrix.base_offset && swizzle)
        note_form(warp, lane, "a base offset");
    return matrix;
}

static void require(const TensorProduct *product, bool holds, const char *complaint) {
    if (!holds)
        fail(product->warp, product->lane, SIM_FAULT_KERNEL, "%s: instruction descriptor 0x%08x",
             complaint, product->descriptor);
}

/* `side` is 0 for A and 1 for B. */
static bool is_transposed(const TensorProduct *product, unsigned side) {
    return product->descriptor >> (15 + side) & 1;
}

/* Whether its scales are ue8m0, and not ue4m3. */
static bool has_powers(const TensorProduct *product) {
    return product->descriptor >> 23 & 1;
}

static bool a_is_in_tensor_memory(const TensorProduct *product) {
    return product->in->bracketed >> OPERAND_A & 1;
}

/* True for the layout whose lanes 64 to 127 hold the right half of the columns. */
static bool is_folded(const TensorProduct *product) {
    return product->blocks == 2 && product->rows == 64;
}

static void decode_types(TensorProduct *product) {
    const Kind *kind = product->kind;
    product->sum_type = product->scale_count ? SUM_F32 : product->descriptor >> 4 & 3;
    require(product, kind->sums >> product->sum_type & 1, "the kind has no such type of sum");
    for (unsigned side = 0; side < 2; side++) {
        const char *name = kind->types[product->descriptor >> (7 + 3 * side) & 7];
        require(product, name, "the kind has no such type of element");
        const Type *type = type_named(name);
        bool has_six_bits = type->format && type->bits == 8 && !type->format->has_nan;
        product->packings[side] = (Packing){type, has_six_bits ? 6 : type->bits, kind->depth / 2};
    }
    const Type *a = product->packings[0].type;
    bool is_plain =
        a == product->packings[1].type && (product->sum_type || a->format == &FORMAT_F16);
    require(product, a->bits != 16 || is_plain, "bf16 goes only with bf16, and sums in f32");
}

static void decode_shape(TensorProduct *product) {
    product->blocks = product->in->op->block_count;
    product->rows = (product->descriptor >> 24 & 31) * 16 / product->blocks;
    product->columns = (product->descriptor >> 17 & 63) * 8;
    bool has_half_rows = product->rows == 64 && (!product->scale_count || product->blocks == 2);
    require(product, product->rows == 128 || has_half_rows, "no product has this M");
    unsigned step = 8;
    if (product->sum_type == SUM_S32 && (product->columns > 32 || product->blocks == 2))
        step = 16;
    if (product->kind->depth == 32 && is_transposed(product, 1))
        step = 16;
    require(product,
            product->columns && product->columns <= MAX_COLUMNS &&
                product->columns % (step * product->blocks) == 0,
            "no product has this N");
}

static unsigned scale_count_of(const Opcode *op) {
    if (!mentions(op, "block_scale"))
        return 0;
    if (mentions(op, "::mxf8f6f4"))
        return 1;
    return mentions(op, "4X") || mentions(op, "block16") ? 4 : 2;
}

static TensorProduct *decode_product(Warp *warp, unsigned lane, const Instruction *in) {
    if (!warp->launch->tensor_product)
        warp->launch->tensor_product = pool_take(&warp->launch->pool, 1, sizeof(TensorProduct));
    TensorProduct *product = warp->launch->tensor_product;
    product->warp = warp;
    product->lane = lane;
    product->in = in;
    product->kind = KINDS;
    while (!mentions(in->op, product->kind->name))
        product->kind++;
    product->descriptor =
        (uint32_t)need(warp, operand(in, OPERAND_DESCRIPTOR), lane, "a descriptor");
    require(product, !(product->descriptor & product->kind->reserved),
            "a bit is set that is reserved, or is not simulated");
    product->scale_count = scale_count_of(in->op);
    require(product, product->scale_count % 4 == 0 || has_powers(product),
            "only blocks of 16 take ue4m3");
    decode_types(product);
    decode_shape(product);
    return product;
}

static void add_layout_forms(const TensorProduct *product, unsigned side,
                             const SharedMatrix *matrix) {
    Warp *warp = product->warp;
    unsigned lane = product->lane;
    const char *name = side ? "B" : "A";
    const char *major = matrix->transposed ? "MN" : "K";
    unsigned per_chunk = product->packings[side].per_chunk;
    unsigned swizzle = matrix->row_bytes == MATRIX_CHUNK_BYTES ? 0 : matrix->row_bytes;
    note_form(warp, lane, "%s: %u elements in 16 bytes, %s-major, swizzle %u", name, per_chunk,
              major, swizzle);
    if (matrix->transposed)
        note_form(warp, lane, "%s: MN-major, %u x %u rows", name, product->blocks, product->rows);
    if (!swizzle)
        return;
    /* The usual matrix starts in a pattern's first row, and steps along K within that row. */
    unsigned in_row = matrix->start % swizzle;
    if (matrix->start / swizzle % 8)
        note_form(warp, lane, "%s-major, from a later row of a swizzle pattern", major);
    if (matrix->transposed ? in_row : in_row % DEPTH_BYTES)
        note_form(warp, lane, "%s-major, from within a swizzled row", major);
    if (matrix->transposed && matrix->line_count / per_chunk * MATRIX_CHUNK_BYTES % swizzle)
        note_form(warp, lane, "MN-major, with part of a swizzled row");
}

static void read_from_shared(TensorProduct *product, Block *block, unsigned side, unsigned count,
                             Line *lines) {
    SharedMatrix matrix = tcgen05_matrix(product->warp, product->lane, block, OPERAND_A + side);
    matrix.transposed = is_transposed(product, side);
    matrix.line_count = count;
    require(product,
            matrix.swizzles_32_bytes == (matrix.transposed && product->packings[side].bits == 32),
            "a transposed tf32 needs the swizzle of 32 bytes at a time, which nothing else takes");
    add_layout_forms(product, side, &matrix);
    read_shared_matrix(&product->reader.accessor, &matrix, product->packings[side], lines);
    note_shared_user(block, product->reader.accessor.stamp);
}

/* The address of D or A. No compiler is known to give either a column that 4 does not divide. */
static TensorAddress matrix_address(const TensorProduct *product, unsigned index) {
    TensorAddress at = tensor_address(product->warp, product->lane, product->in, index);
    bool has_half_lanes = product->blocks == 1 && product->rows == 64;
    if ((at.lane && !(has_half_lanes && at.lane == BAND_LANES)) || at.column % 4)
        fail(product->warp, product->lane, SIM_FAULT_MISALIGNED,
             "misaligned access: this matrix cannot start at lane %u, column %u of tensor memory",
             at.lane, at.column);
    if (at.column % 16)
        note_form(product->warp, product->lane, "%s: at an odd multiple of %u columns",
                  index == OPERAND_D ? "D" : "A", at.column % 8 ? 4 : 8);
    return at;
}

/* The row that a lane sums, or -1. */
static int row_of_lane(const TensorProduct *product, TensorAddress sums, unsigned lane) {
    if (product->rows == 128 || is_folded(product))
        return (int)(lane % product->rows);
    return (lane & BAND_LANES) == sums.lane ? (int)(lane / 32 * 16 + lane % 16) : -1;
}

/* Elements of 4 and 6 bits have a byte each here, except for the kinds that take only 4 bits. */
static void read_line_from_cells(const TensorProduct *product, const TensorCell *cells,
                                 Line *line) {
    unsigned depth = product->kind->depth;
    unsigned bits = 8 * DEPTH_BYTES / depth;
    const Type *type = product->packings[0].type;
    if (type->bits < bits)
        type = type_named("e2m1");
    line->undefined = false;
    for (unsigned k = 0; k < depth; k++) {
        const TensorCell *cell = &cells[k * bits / 32];
        line->values[k] = element_value(type, cell->bits >> k * bits % 32 & low_bits(bits));
        line->undefined |= cell->undefined != 0;
    }
}

static void read_a_from_tensor_memory(TensorProduct *product, Block *block, TensorAddress sums) {
    TensorAddress at = matrix_address(product, OPERAND_A);
    require(product, !is_transposed(product, 0), "A in tensor memory cannot be transposed");
    require(product, at.lane == sums.lane, "A and D must take the same lanes");
    for (at.lane = 0; at.lane < TENSOR_LANES; at.lane++) {
        if (row_of_lane(product, sums, at.lane) < 0)
            continue;
        if (at.lane % BAND_LANES == 0)
            access_tensor_memory(&product->reader, block, at, DEPTH_COLUMNS);
        read_line_from_cells(product, &block->tensor_memory->cells[at.lane][at.column],
                             &product->a[at.lane]);
    }
}

/* The scales of line i are in column i / 32, at lane i % 32 of each quarter of the lanes. The
 * quarters from `first` up to `end` must agree, and the result is undefined if they do not. */
static TensorCell read_scales(const TensorMemory *memory, uint32_t column, unsigned line,
                              unsigned first, unsigned end) {
    TensorCell result = memory->cells[32 * first + line % 32][column + line / 32];
    for (unsigned quarter = first + 1; quarter < end; quarter++) {
        const TensorCell *copy = &memory->cells[32 * quarter + line % 32][column + line / 32];
        result.undefined |= copy->undefined | (copy->bits ^ result.bits);
    }
    return result;
}

static void scale_line(const TensorProduct *product, unsigned side, TensorCell scales, Line *line) {
    unsigned first_byte = product->descriptor >> (side ? 4 : 29) & 3;
    bool is_power = has_powers(product);
    require(product, first_byte % product->scale_count == 0, "the scales start at no such byte");
    const FloatFormat *format = is_power ? &FORMAT_UE8M0 : type_named("e4m3")->format;
    unsigned block = product->kind->depth / product->scale_count;
    for (unsigned i = 0; i < product->scale_count; i++) {
        unsigned shift = 8 * (first_byte + i);
        uint8_t bits = (uint8_t)(scales.bits >> shift);
        /* The top bit of a ue4m3 is padding, which must be zero. */
        line->undefined |= (uint8_t)(scales.undefined >> shift) || (!is_power && bits >> 7);
        double scale = float_decode(format, bits);
        for (unsigned k = i * block; k < (i + 1) * block; k++)
            line->values[k] *= scale;
    }
}

/* Gives the first column of one side's scales. */
static uint32_t access_scales(TensorProduct *product, Block *block, unsigned side, unsigned lines) {
    TensorAddress at =
        tensor_address(product->warp, product->lane, product->in, OPERAND_SCALES + side);
    /* CUTLASS keeps the number of the first byte in the top two bits, which hardware ignores. */
    at.lane &= product->warp->launch->is_strict ? UINT16_MAX : UINT16_MAX >> 2;
    if (at.lane || at.column % 2)
        fail(product->warp, product->lane, SIM_FAULT_MISALIGNED,
             "misaligned access: scales start at lane 0 and an even column");
    if (at.column % 4)
        note_form(product->warp, product->lane, "%s: scales at an odd multiple of 2 columns",
                  side ? "B" : "A");
    for (; at.lane < TENSOR_LANES; at.lane += BAND_LANES)
        access_tensor_memory(&product->reader, block, at, (lines + 31) / 32);
    return at.column;
}

static void apply_scales(TensorProduct *product, Block *block) {
    const TensorMemory *memory = block->tensor_memory;
    uint32_t column = access_scales(product, block, 0, product->rows);
    unsigned count = a_is_in_tensor_memory(product) ? TENSOR_LANES : product->rows;
    for (unsigned i = 0; i < count; i++)
        scale_line(product, 0, read_scales(memory, column, i % product->rows, 0, 4),
                   &product->a[i]);
    unsigned width = is_folded(product) ? product->columns / 2 : product->columns;
    unsigned quarters = is_folded(product) ? 2 : 4;
    column = access_scales(product, block, 1, width);
    for (unsigned i = 0; i < product->columns; i++) {
        unsigned first = i / width * quarters;
        product->scaled_b[i] = product->b[i];
        scale_line(product, 1, read_scales(memory, column, i % width, first, first + quarters),
                   &product->scaled_b[i]);
    }
}

static double sum_in_cell(const TensorProduct *product, TensorCell cell) {
    if (product->sum_type == SUM_F16)
        return float_decode(&FORMAT_F16, cell.bits & 0xFFFF);
    return product->sum_type == SUM_F32 ? (double)as_f32(cell.bits) : (int32_t)cell.bits;
}

/* The manual gives no value to the high half of a cell that holds an f16. */
static TensorCell cell_for_sum(const TensorProduct *product, double sum, bool is_undefined) {
    uint32_t undefined = (uint32_t)all_if(is_undefined);
    if (product->sum_type == SUM_F32)
        return (TensorCell){(uint32_t)f32_bits((float)sum), undefined};
    if (product->sum_type == SUM_F16)
        return (TensorCell){(uint32_t)float_encode(&FORMAT_F16, sum, ROUND_NEAREST, false),
                            undefined | 0xFFFF0000};
    bool saturates = product->descriptor & SATURATE;
    return (TensorCell){(uint32_t)(saturates ? clamp_to_s32((int64_t)sum) : (uint64_t)(int64_t)sum),
                        undefined};
}

static double dot_lines(const Line *a, const Line *b, unsigned depth) {
    double parts[4] = {-0.0, -0.0, -0.0, -0.0};
    for (unsigned k = 0; k < depth; k += 4)
        for (unsigned i = 0; i < 4; i++)
            parts[i] += a->values[k + i] * b->values[k + i];
    return (parts[0] + parts[2]) + (parts[1] + parts[3]);
}

/* The operand that says whether to add to the sums. A mask of lanes may come before it. */
static unsigned adding_operand(const TensorProduct *product) {
    return product->scale_count ? 6 : 4 + (group_size(product->in, 4) > 1);
}

/* What the old sums are multiplied by; 0 if they are not read at all. */
static double old_sums_factor(const TensorProduct *product) {
    const Instruction *in = product->in;
    unsigned index = adding_operand(product);
    if (index >= in->group_count)
        fail(product->warp, product->lane, SIM_FAULT_PTX, "the product has too few operands");
    need(product->warp, operand(in, index), product->lane, "whether to add to the sums");
    if (!predicate_operand(product->warp, in, index, product->lane).bits)
        return 0;
    if (index + 1 == in->group_count)
        return 1;
    return ldexp(1, -(int)lanes_of(product->warp, operand(in, index + 1))[0]);
}

static bool is_lane_disabled(const TensorProduct *product, const Block *block, unsigned lane) {
    if (adding_operand(product) != 5)
        return false;
    if (group_size(product->in, 4) != 4 * product->blocks)
        fail(product->warp, product->lane, SIM_FAULT_PTX, "the mask has 4 words for each block");
    Register word = group(product->in, 4)[block->rank % product->blocks * 4 + lane / 32];
    bool is_disabled = need(product->warp, word, product->lane, "a mask of lanes") >> lane % 32 & 1;
    if (is_disabled)
        note_form(product->warp, product->lane, "a mask of lanes");
    return is_disabled;
}

static void sum_lane(const TensorProduct *product, const Line *a, const Line *b, unsigned count,
                     TensorCell *cells) {
    double factor = old_sums_factor(product);
    double sign = (product->descriptor >> 13 ^ product->descriptor >> 14) & 1 ? -1 : 1;
    uint32_t sum_bits = product->sum_type == SUM_F16 ? 0xFFFF : UINT32_MAX;
    for (unsigned i = 0; i < count; i++) {
        double sum = sign * dot_lines(a, &b[i], product->kind->depth);
        bool is_undefined = a->undefined || b[i].undefined;
        sum += factor != 0 ? factor * sum_in_cell(product, cells[i]) : 0;
        is_undefined |= factor != 0 && cells[i].undefined & sum_bits;
        cells[i] = cell_for_sum(product, sum, is_undefined);
    }
}

static void multiply_in_block(TensorProduct *product, Block *block, TensorAddress sums) {
    bool a_is_by_lane = a_is_in_tensor_memory(product);
    if (a_is_by_lane)
        read_a_from_tensor_memory(product, block, sums);
    else
        read_from_shared(product, block, 0, product->rows, product->a);
    if (product->scale_count)
        apply_scales(product, block);
    const Line *b = product->scale_count ? product->scaled_b : product->b;
    TensorAccess writer = product->reader;
    writer.accessor.stamp.access = ACCESS_WRITE;
    unsigned width = is_folded(product) ? product->columns / 2 : product->columns;
    for (unsigned lane = 0; lane < TENSOR_LANES; lane++) {
        int row = row_of_lane(product, sums, lane);
        if (row >= 0 && lane % BAND_LANES == 0)
            access_tensor_memory(&writer, block, (TensorAddress){lane, sums.column}, width);
        if (row >= 0 && !is_lane_disabled(product, block, lane))
            sum_lane(product, &product->a[a_is_by_lane ? (int)lane : row],
                     is_folded(product) && lane >= 64 ? b + width : b, width,
                     &block->tensor_memory->cells[lane][sums.column]);
    }
}

static void add_forms(const TensorProduct *product, TensorAddress sums) {
    static const char *const SUMS[] = {"f16", "f32", "s32"};
    Warp *warp = product->warp;
    unsigned lane = product->lane;
    const char *kind = product->kind->name + 2;
    const char *a = product->packings[0].type->name;
    const char *b = product->packings[1].type->name;
    const char *scales = has_powers(product) ? " by ue8m0" : " by ue4m3";
    note_form(warp, lane, "kind %s: %.4s x %.4s%s in %s", kind, a, b,
              product->scale_count ? scales : "", SUMS[product->sum_type]);
    unsigned columns = product->columns / product->blocks;
    const char *shape = product->scale_count ? "scaled shape" : "shape";
    note_form(warp, lane, "%s: %u x %u rows, N a multiple of %u", shape, product->blocks,
              product->rows, product->blocks * (columns % 16 ? 8 : 16));
    if (sums.lane)
        note_form(warp, lane, "sums from lane %u", sums.lane);
    if (a_is_in_tensor_memory(product))
        note_form(warp, lane, "A: kind %s in tensor memory, %u x %u rows", kind, product->blocks,
                  product->rows);
    if (a_is_in_tensor_memory(product) && columns % 16)
        note_form(warp, lane, "A: in tensor memory, %u x %u rows, N a multiple of %u",
                  product->blocks, product->rows, product->blocks * 8);
    if (product->descriptor & (SATURATE | NEGATE))
        note_form(warp, lane, product->descriptor & SATURATE ? "saturation" : "negation");
    if (adding_operand(product) + 1 < product->in->group_count)
        note_form(warp, lane, "scaled sums");
}

static void multiply(Warp *warp, unsigned lane, const Instruction *in) {
    Block *blocks = warp->block->cluster->blocks;
    uint32_t ranks = tensor_blocks(warp, lane);
    TensorProduct *product = decode_product(warp, lane, in);
    TensorAddress sums = matrix_address(product, OPERAND_D);
    add_forms(product, sums);
    uint64_t shape = (product->rows << 9 | product->columns) << 7 | product->kind->depth;
    product->reader = (TensorAccess){tensor_issue_accessor(warp, lane),
                                     shape << 32 | sums.lane << 16 | sums.column};
    unsigned share = product->columns / product->blocks;
    EACH_LANE(rank, ranks)
        read_from_shared(product, &blocks[rank], 1, share,
                         &product->b[(size_t)(rank % product->blocks) * share]);
    EACH_LANE(rank, ranks)
        multiply_in_block(product, &blocks[rank], sums);
}

static void run_multiply(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (lanes & (lanes - 1) && warp->launch->is_strict)
        fail(warp, first_lane(lanes), SIM_FAULT_KERNEL,
             "lanes 0x%08x each issue the product, which needs one thread", lanes);
    EACH_LANE(lane, lanes)
        multiply(warp, lane, in);
    forget_traffic(warp->launch);
}

#define MMA "tcgen05 mma cta_group::1|cta_group::2 "

const Form TCGEN05_MMA_FORMS[] = {
    {MMA "kind::f16|kind::tf32", "amssS?ss", run_multiply},
    {MMA "kind::f8f6f4|kind::i8", "amssS?s", run_multiply},
    {MMA "kind::mxf8f6f4 block_scale scale_vec::1X|block32?", "amssaas", run_multiply},
    {MMA "kind::mxf4 block_scale scale_vec::2X|block32?", "amssaas", run_multiply},
    {MMA "kind::mxf4nvf4 block_scale scale_vec::2X|scale_vec::4X|block16|block32", "amssaas",
     run_multiply},
    {NULL},
};
