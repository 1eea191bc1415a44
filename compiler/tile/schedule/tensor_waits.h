/* Which waits for tcgen05's products a pipelined loop can do without.
 *
 * Where products release their own slots, only threads that touch tensor memory need to wait, and
 * one wait covers all the products before it. So a plain matmul's loop has none, and in attention
 * the wait for S = Q K also serves for the O += P V of the iteration before. */
#ifndef KILN_TILE_SCHEDULE_TENSOR_WAITS_H
#define KILN_TILE_SCHEDULE_TENSOR_WAITS_H

#include "compiler/tile/plan/plan.h"

/* Whether threads read or write tensor memory at this op. */
bool op_touches_tensor_memory(const Plan *plan, const Op *op);
/* For a `product_wait` of a materialised kernel with roles. A wait must follow the loop. */
bool tensor_wait_is_needed(const Plan *plan, const Op *wait);

#endif
