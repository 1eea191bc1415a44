#include "compiler/tile/schedule/survey.h"

#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/products.h"
#include "compiler/tile/plan/roles.h"
#include "compiler/tile/schedule/consumer.h"

/* A buffer is followed by the load that fills it. */
static const TensorMap *map_of(const Plan *plan, const Op *buffer) {
    const Op *start = buffer;
    while (start->code != OP_COPY_START || start->operands[0] != buffer)
        start = start->next;
    return plan_of(plan, start->operands[1])->memory->map;
}

static bool is_read_through_descriptor(const Plan *plan, const Op *op, uint32_t index) {
    if (op->code != OP_PRODUCT && op->code != OP_PRODUCT_START)
        return false;
    const MmaPlan *mma = plan_of(plan, op)->mma;
    for (int side = 0; side < mma->operand_count; side++) {
        if (mma_operand_slot(side) == (int)index)
            return mma->operands[side].described;
    }
    return false;
}

static void note_reads(const Plan *plan, const Op *op, LoopSurvey *survey) {
    for (uint32_t index = 0; index < op->operand_count; index++) {
        const Op *tile = op->operands[index];
        if (!tile || tile->code != OP_SLOT_READ || !op_is_ring_buffer(tile->operands[0]))
            continue;
        if (!is_read_through_descriptor(plan, op, index)) {
            survey->has_thread_reads = true;
            continue;
        }
        const TensorMap *map = map_of(plan, tile->operands[0]);
        survey->maps_for_products |= map ? 1u << map->number : 0;
        survey->has_unmapped_for_products |= !map;
    }
}

LoopSurvey loop_survey(const Plan *plan, const Op *loop) {
    const ValuePlan *span = plan_of(plan, loop);
    LoopSurvey survey = {0};
    bool has_started = false;
    bool breaks_after_start = false;
    for (uint32_t position = span->position + 1; position <= span->end; position++) {
        const Op *op = plan->ops.items[position];
        note_reads(plan, op, &survey);
        survey.has_writes |= op_writes(op);
        survey.has_break |= op->code == OP_BREAK;
        breaks_after_start |= has_started && op->code == OP_BREAK;
        survey.breaks_among_products |= breaks_after_start && op->code == OP_PRODUCT_START;
        has_started |= op->code == OP_PRODUCT_START;
    }
    return survey;
}
