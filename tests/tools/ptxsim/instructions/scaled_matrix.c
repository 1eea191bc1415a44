/* mma.sync with block scales.
 *
 * The fragments are those of any other product. Each group of four lanes also gives the scales of
 * its lines, a byte for each run along the depth: its first lane for its row of A and its column of
 * B, and its second for the row eight below. */
#include "tests/tools/ptxsim/instructions/matrix.h"

enum { ADDEND = 3, A_SCALES = 4, B_SCALES = 6, SIGN_BIT = 0x80 };

/* Only the kind for fp8 gives an e2m1 a whole byte. */
static const Type *factor_type(const Opcode *op, unsigned index) {
    return op->k == MAX_DEPTH ? type_find("e2m1x2", strlen("e2m1x2")) : op->types[index];
}

static void require_first_lanes(Warp *warp, const Instruction *in, unsigned index) {
    if (group_size(in, index) != 2)
        fail(warp, 0, SIM_FAULT_PTX, "operand %u needs a byte and a lane", index + 1);
    for (unsigned i = 0; i < 2 * WARP_SIZE; i++) {
        Value selector = get(warp, group(in, index)[i % 2], i / 2);
        if ((uint16_t)selector.bits || (uint16_t)selector.undefined)
            fail(warp, i / 2, SIM_FAULT_PTX, "only the selectors {0, 0} are calibrated");
    }
}

/* The manual has the top bit of a ue4m3 be zero, and does not say what happens otherwise. */
static void scale_line(const Product *product, Line *line, Value scales) {
    const Opcode *op = product->in->op;
    unsigned runs = mentions(op, "::4X") ? 4 : mentions(op, "::2X") ? 2 : 1;
    unsigned length = product->depth / runs;
    bool is_power = mentions(op, "ue8m0");
    const FloatFormat *format =
        is_power ? &FORMAT_UE8M0 : type_find("e4m3", strlen("e4m3"))->format;
    for (unsigned run = 0; run < runs; run++) {
        uint8_t bits = (uint8_t)(scales.bits >> 8 * run);
        line->undefined |= (uint8_t)(scales.undefined >> 8 * run) || (!is_power && bits & SIGN_BIT);
        double scale = float_decode(format, bits);
        for (unsigned k = run * length; k < (run + 1) * length; k++)
            line->values[k] *= scale;
    }
}

static void apply_scales(Warp *warp, const Product *product, unsigned index, Line *lines,
                         unsigned count) {
    require_first_lanes(warp, product->in, index + 1);
    for (unsigned i = 0; i < count; i++)
        scale_line(product, &lines[i], get(warp, operand(product->in, index), i % 8 * 4 + i / 8));
}

void run_scaled_multiply(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    const Opcode *op = in->op;
    Product *product = begin_product(warp, in);
    read_fragments(warp, product, 1, factor_type(op, 1), product->a, op->m);
    read_fragments(warp, product, 2, factor_type(op, 2), product->b, op->n);
    apply_scales(warp, product, A_SCALES, product->a, op->m);
    apply_scales(warp, product, B_SCALES, product->b, op->n);
    accumulate(warp, product, ADDEND);
}
