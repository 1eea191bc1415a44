/* Lowers print and assert. One thread prints for the block, a tile element by element. */
#include <string.h>

#include "compiler/tile/expand/hazards.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/tiles.h"

static void print(Lowering *lowering, const char *format, const Value *values, uint32_t count) {
    Value *operands = new_values(lowering, count + 1);
    for (uint32_t index = 0; index < count; index++)
        operands[index + 1] = values[index];
    build_op(lowering->builder, &(Op){.code = OP_PRINT,
                                      .type = TYPE(NONE),
                                      .text = format,
                                      .operands = operands,
                                      .operand_count = count + 1});
}

static void print_if(Lowering *lowering, Value condition, const char *format, const Value *values,
                     uint32_t count) {
    Op *branch = build_if(lowering->builder, condition);
    print(lowering, format, values, count);
    build_end(lowering->builder, branch);
}

/* Prints the text where the index's bits under the mask equal `wanted`, or differ from it. */
static void print_at(Lowering *lowering, Value is_printer, Value index, Opcode test, uint32_t mask,
                     uint32_t wanted, const char *text) {
    Builder *builder = lowering->builder;
    Value is_there =
        build_immediate(builder, test, 0, build_immediate(builder, OP_AND, 0, index, mask), wanted);
    print_if(lowering, build_binary(builder, OP_AND, is_printer, is_there), text, NULL, 0);
}

/* A tile is printed as [[a, b], [c, d]]. */
static void print_tile(Lowering *lowering, Value is_printer, const char *format, const Op *tile) {
    uint32_t all = (1u << tile_bits(tile->type)) - 1;
    Slice whole = {layout_empty()};
    layout_complete(&whole.layout, all);
    Chunks chunks;
    chunks_walk(lowering, &chunks, &whole, (ChunkWalk){all});
    const Value *element = tile_get(lowering, tile, &chunks.slice);
    Value index = slice_masked(lowering, &chunks.slice, all);
    print_at(lowering, is_printer, index, OP_NE, all, 0, ", ");
    for (int is_closing = 0; is_closing < 2; is_closing++) {
        for (unsigned axis = 0; axis < tile->type->rank; axis++) {
            Field field = tile_field(tile->type, axis);
            uint32_t inner = (1u << (field.first + field.count)) - 1;
            print_at(lowering, is_printer, index, OP_EQ, inner, is_closing ? inner : 0,
                     is_closing ? "]" : "[");
        }
        if (!is_closing)
            print_if(lowering, is_printer, format, element, 1);
    }
    chunks_end(lowering, &chunks, NULL);
}

/* The next conversion, such as %5.2f, or the end of the text. */
static const char *find_conversion(const char *text) {
    while (*text && (text[0] != '%' || text[1] == '%'))
        text += text[0] == '%' ? 2 : 1;
    return text;
}

/* Text and scalars are printed together, so that other blocks' output cannot come between them. */
void lower_print(Lowering *lowering, const Op *op) {
    Job *job = lowering->job;
    announce_access(lowering, op, op->operands[0], NULL);
    Layout single = layout_empty();
    Value is_printer = layout_owner(lowering, &single);
    Value *scalars = new_values(lowering, op->operand_count);
    uint32_t count = 0;
    const char *unprinted = op->text;
    const char *next = op->text;
    for (uint32_t index = 1; index < op->operand_count; index++) {
        const char *conversion = find_conversion(next);
        next = conversion + strspn(conversion, "%");
        next += strspn(next, "-+ #0123456789.hlzjtL");
        next += *next != 0;
        if (op->operands[index]->type->kind != KIND_TILE) {
            scalars[count++] = tile_scalar(lowering, op->operands[index]);
            continue;
        }
        if (conversion > unprinted)
            print_if(lowering, is_printer, job_string(job, unprinted, conversion - unprinted),
                     scalars, count);
        print_tile(lowering, is_printer, job_string(job, conversion, next - conversion),
                   op->operands[index]);
        unprinted = next;
        count = 0;
    }
    if (*unprinted)
        print_if(lowering, is_printer, unprinted, scalars, count);
}

/* Front ends look for the message on stdout, and the driver reports it only on stderr. */
static const char *failure_format(Job *job, const char *start, const char *message) {
    Text format = {0};
    text_format(job, &format, "%s%s", start, *message ? ": " : "");
    for (; *message; message++)
        text_append(job, &format, *message == '%' ? "%%" : message, *message == '%' ? 2 : 1);
    text_add(job, &format, "\n");
    return format.data;
}

/* Each thread names the first of its elements that fails. */
static void print_failure(Lowering *lowering, const Op *op, const Slice *slice,
                          const Value *values) {
    Builder *builder = lowering->builder;
    if (!tile_bits(op->operands[0]->type)) {
        const char *format = failure_format(builder->job, "assertion failed", op->text);
        print(lowering, format, NULL, 0);
        return;
    }
    Value first = build_i32(builder, 0);
    for (uint32_t reg = layout_registers(&slice->layout); reg-- > 0;)
        first = build_select(builder, values[reg], first,
                             build_i32(builder, (int32_t)slice_constant(slice, reg)));
    first = build_binary(builder, OP_OR, first, slice_masked(lowering, slice, UINT32_MAX));
    const char *start = "assertion failed at element %u of the tile";
    print(lowering, failure_format(builder->job, start, op->text), &first, 1);
}

/* The whole warp leaves, so the assembler sees that none goes on divided. Otherwise it would write
 * each later shuffle twice. */
static void report_failure(Lowering *lowering, const Op *op, const Slice *slice,
                           const Value *values, Value fails) {
    Builder *builder = lowering->builder;
    Value warp_fails = fails;
    if (layout_lane_mask(&slice->layout))
        warp_fails = build_immediate(builder, OP_NE, 0, build_unary(builder, OP_BALLOT, fails), 0);
    Op *warp = build_if(builder, warp_fails);
    Op *reporter = build_if(
        builder, build_binary(builder, OP_AND, fails, layout_owner(lowering, &slice->layout)));
    if (!(op->flags & FLAG_BRIEF))
        print_failure(lowering, op, slice, values);
    Op trap = {.code = OP_TRAP, .type = TYPE(NONE), .text = op->text, .operand_count = 1};
    trap.operands = (Value[]){NULL};
    build_op(builder, &trap);
    build_end(builder, reporter);
    build_terminator(builder, OP_RETURN, NULL, 0);
    build_end(builder, warp);
}

void lower_assert(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    const Op *condition = op->operands[0];
    if (facts_of(lowering->plan, condition)->range.low == 1)
        return;
    bool has_report = *op->text || op->location;
    if (has_report && plan_traps_silently(lowering->plan))
        job_remark(
            builder->job, op->location,
            "the assert fails the launch without its message, since printing takes a call, which "
            "slows every product; compile at -O1 or below to see the message");
    Chunks chunks;
    chunks_begin(lowering, &chunks, plan_of(lowering->plan, condition)->layout);
    const Slice *slice = &chunks.slice;
    const Value *values = tile_get(lowering, condition, slice);
    Value holds = build_bool(builder, true);
    for (uint32_t reg = 0; reg < layout_registers(&slice->layout); reg++)
        holds = build_binary(builder, OP_AND, holds, values[reg]);
    Value fails = build_unary(builder, OP_NOT, holds);
    if (!has_report || plan_traps_silently(lowering->plan))
        build_ptx(builder, &(PtxRequest){"trap", .predicate = fails});
    else
        report_failure(lowering, op, slice, values, fails);
    chunks_end(lowering, &chunks, NULL);
}
