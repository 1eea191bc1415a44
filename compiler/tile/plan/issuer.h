/* A third role, for a kernel whose products are all in one plain loop: one warp, the issuer,
 * follows the ring and starts them. The consumers skip that loop, and only take its sums.
 *
 *     consumers   set the sums; arrive at `ready`;  wait until they are done;  store them
 *     issuer      wait until they are ready;  multiply;  commit to `done`
 *
 * In a persistent kernel, tensor memory holds two sets of sums if it can. The issuer then works on
 * the next tile while the consumers store this one.
 *
 * Two blocks of a cluster form a *pair* if they have different rows and the same right operand.
 * Each loads only half of that operand. The first block's issuer multiplies for both. */
#ifndef KILN_TILE_PLAN_ISSUER_H
#define KILN_TILE_PLAN_ISSUER_H

#include "compiler/tile/plan/roles.h"

/* Whether the kernel's one ring could have an issuer, were there registers for it. */
bool issuer_suits(const Plan *plan, const Roles *roles);
/* How many sets of sums fit, with this many blocks on a multiprocessor. */
uint32_t issuer_sum_sets(const Plan *plan, uint32_t blocks);

/* For a kernel with an issuer. Halves the right operands if the blocks can work in pairs. */
void pair_blocks(Plan *plan, Roles *roles);
/* Whether they were halved, but the finished plan lacks something that a pair needs. */
bool pair_has_failed(const Plan *plan);

#endif
