/* Expands a variable that holds a tile into one machine variable for each packed word. */
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/tiles.h"
#include "compiler/tile/expand/words.h"

static const Value *words_for(Lowering *lowering, const Op *variable, const Op *value) {
    const Layout *layout = plan_of(lowering->plan, variable)->layout;
    Slice whole = slice_of(layout);
    return pack_tile(lowering, variable->type, layout, tile_get(lowering, value, &whole));
}

void lower_variable_op(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    const Op *variable = op->code == OP_VARIABLE ? op : op->operands[0];
    if (variable->code == OP_TENSOR_VARIABLE) {
        lower_tensor_variable_op(lowering, op);
        return;
    }
    const Layout *layout = plan_of(lowering->plan, variable)->layout;
    uint32_t count = packed_count(variable->type, layout);
    const Value *known = state_of(lowering, variable)->variables;
    if (op->code == OP_SET) {
        const Value *words = words_for(lowering, variable, op->operands[1]);
        for (uint32_t word = 0; word < count; word++)
            build_binary(builder, OP_SET, known[word], words[word]);
        return;
    }
    const Value *sources = op == variable ? words_for(lowering, op, op->operands[0]) : known;
    Value *made = new_values(lowering, count);
    for (uint32_t word = 0; word < count; word++)
        made[word] = build_unary(builder, op->code, sources[word]);
    if (op == variable)
        state_of(lowering, op)->variables = made;
    else
        tile_define_whole(lowering, op, layout, unpack_tile(lowering, op->type, layout, made));
}
