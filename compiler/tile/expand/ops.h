/* The expansion of each family of ops. */
#ifndef KILN_TILE_EXPAND_OPS_H
#define KILN_TILE_EXPAND_OPS_H

#include "compiler/tile/expand/slices.h"

/* ops.c */
void lower_op(Lowering *lowering, const Op *op);
void lower_region(Lowering *lowering, const Region *region);

/* control.c */
void lower_if(Lowering *lowering, const Op *op);
void lower_loop(Lowering *lowering, const Op *op);
void lower_terminator(Lowering *lowering, const Op *op);

/* variables.c: variable, get and set */
void lower_variable_op(Lowering *lowering, const Op *op);

/* buffers.c */
void lower_next_slot(Lowering *lowering, const Op *op);
void lower_copy_start(Lowering *lowering, const Op *op);
/* In a producer role, before a pipelined loop. */
void prepare_gathers(Lowering *lowering, const Op *loop);
void lower_copy_commit(Lowering *lowering, const Op *op);
void lower_copy_wait(Lowering *lowering, const Op *op);
void lower_slot_write(Lowering *lowering, const Op *op);
/* Before a loop: the buffers filled outside it that it reads. Their barrier then runs only once. */
void announce_fixed_reads(Lowering *lowering, const Op *loop);
void lower_slot_read(Lowering *lowering, const Op *op);

/* roles.c */
Value cluster_rank(Lowering *lowering);
void lower_roles(Lowering *lowering, const Op *op);
void lower_signal_wait(Lowering *lowering, const Op *op);
void lower_arrive(Lowering *lowering, const Op *op);
/* No barrier may come between these two, since one warpgroup would wait there for the other. */
void wait_for_turn(Lowering *lowering, Value phase);
void lower_pass_turn(Lowering *lowering, const Op *op);
Value signal_address(Lowering *lowering, const Op *signal, Value slot);
bool role_has_other_warps(const Lowering *lowering);
/* A mask of the blocks whose ranks differ from this one's as the set bits of `differences` do: see
 * `peers` in Roles. Where `by_maps` is given and false, only of this block's pair, or itself. */
Value blocks_among(Lowering *lowering, uint32_t differences, const Op *by_maps);
/* The same place in the shared memory of the first block of this one's pair. */
Value address_in_leader(Lowering *lowering, Value address);
void wait_for_phase(Lowering *lowering, Value barrier, Value phase);
/* Sets `warp_start` and `is_first_warp`, in a kernel without roles. */
void find_own_warp(Lowering *lowering);
Value elect_in_warp(Lowering *lowering);
/* True in one thread of the role, the same each time. */
Value elect_in_role(Lowering *lowering);

/* host_maps.c */
void host_maps_declare(Lowering *lowering);
Value host_map_address(Lowering *lowering, const TensorMap *map);
/* Fetches the loads' maps ahead, if the block will use them. For one thread. */
void host_maps_prefetch(Lowering *lowering, Value by_maps);

/* tensor_maps.c */
void lower_map_fits(Lowering *lowering, const Op *op);
void lower_maps_claim(Lowering *lowering, const Op *op);
void lower_tensor_map(Lowering *lowering, const Op *op);
void lower_maps_acquire(Lowering *lowering, const Op *op);
void lower_maps_release(Lowering *lowering, const Op *op);
Value map_address(Lowering *lowering, const Op *place, const TensorMap *map);

/* tensor_copies.c */
/* Sets one index bit of the slice in the blocks whose rank has one bit set. */
void slice_shift_by_rank(Lowering *lowering, Slice *slice, uint32_t index_mask, uint32_t rank_mask);
void lower_tensor_copy(Lowering *lowering, const Op *op);
void lower_tensor_store(Lowering *lowering, const Op *op);
void lower_store_wait(Lowering *lowering, const Op *op);

/* accesses.c and addresses.c */
void lower_tile_access(Lowering *lowering, const Op *op);
Value view_extent(Lowering *lowering, const Op *op);

/* products.c and warpgroup.c */
void lower_product(Lowering *lowering, const Op *op);
void lower_promoted_product(Lowering *lowering, const Op *op);
void lower_warpgroup_product(Lowering *lowering, const Op *op);
void lower_warpgroup_wait(Lowering *lowering, const Op *op);

/* tcgen05.c */
void lower_tensor_product(Lowering *lowering, const Op *op);
void lower_tensor_wait(Lowering *lowering, const Op *op);
/* Arrives at the barrier once the products so far have ended. `receivers` is a mask of the blocks
 * of the cluster whose barrier that is, or null for this one's. `when` may be null. */
void commit_products(Lowering *lowering, Value barrier, Value when, Value receivers);
/* Before any loop. If it starts products, the barrier that they need then runs only once. */
void announce_loop_of_products(Lowering *lowering, const Op *loop);

/* issuer.c */
void sums_set_up_barriers(Lowering *lowering);
Value sums_place(Lowering *lowering, Value number);
void lower_sums_wait(Lowering *lowering, const Op *op);
void lower_sums_arrive(Lowering *lowering, const Op *op);

/* tensor_memory.c: tensor_variable, and get and set on one */
void lower_tensor_variable_op(Lowering *lowering, const Op *op);

/* reduce.c, scan.c and reports.c */
void lower_reduce(Lowering *lowering, const Op *op);
void lower_scan(Lowering *lowering, const Op *op);
void lower_print(Lowering *lowering, const Op *op);
void lower_assert(Lowering *lowering, const Op *op);

/* maps.c, gather.c and histogram.c */
void lower_map(Lowering *lowering, const Op *op);
void lower_gather(Lowering *lowering, const Op *op);
void lower_histogram(Lowering *lowering, const Op *op);

/* allocas.c: at the kernel's start, and before each return */
void allocas_reserve(Lowering *lowering);
void allocas_release(Lowering *lowering);

#endif
