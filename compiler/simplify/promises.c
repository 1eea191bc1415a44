/* Takes the input's `in_range` flags off, so that breaking one cannot change a result.
 *
 * Otherwise `x / 0` would be 0 where it is folded, and whatever the chip gives where it is not.
 * After this, the flag means that an analysis or a lowering has proved the operands harmless. */
#include "compiler/simplify/simplify.h"

static void forget_in_region(const Region *region) {
    FOR_EACH_OP(op, region) {
        op->flags &= ~(uint32_t)FLAG_IN_RANGE;
        for (unsigned index = 0; index < op_region_count(op); index++)
            forget_in_region(&op->regions[index]);
    }
}

void forget_range_promises(const Module *module) {
    for (const Function *function = module->functions; function; function = function->next)
        forget_in_region(&function->body);
}
