/* Chooses how many stages a ring should have, and how far ahead its loads then run. Allocation
 * gives it fewer where shared memory is short.
 *
 * A load with a latency hint of N asks to run N iterations ahead. A ring is as deep as the most
 * that any of its loads asks for. */
#include "compiler/tile/plan/stages.h"

#include "compiler/tile/plan/bandwidth.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/products.h"
#include "compiler/tile/plan/roles.h"

#define SMALL_STAGE_BYTES (8u << 10)
#define USUAL_ROLE_STAGES 6
/* tcgen05 empties a slot twice as fast. */
#define TENSOR_ROLE_STAGES 10

int load_latency(const Plan *plan, const Op *load) {
    const Integers *pairs = load->integers;
    for (uint32_t index = 0; pairs && index < pairs->count; index += 2) {
        if (pairs->items[index] == plan->job->target->sm)
            return (int)pairs->items[index + 1];
    }
    if (load->latency || !plan->has_product || !plan->hinted_stages)
        return load->latency;
    return larger(plan->hinted_stages - 1, 1);
}

/* Beside the loads on their way, the ring holds the iteration that is read, and the one before it
 * if its products still run. */
static int stages_asked(const Plan *plan, const Ring *ring, int slots_an_iteration,
                        int unhinted_stages) {
    int most = 0;
    for (uint32_t index = 0; index < ring->loads.count; index++) {
        int latency = load_latency(plan, ring->loads.items[index]);
        int iterations = latency + 1 + (ring->overlapped > 0);
        most = larger(most, latency ? iterations * slots_an_iteration : unhinted_stages);
    }
    return most;
}

/* A fourth stage is for small tiles, and for a product in flight. But a lone warpgroup leaves the
 * tensor cores idle at each barrier and through its epilogue, so a second block on the
 * multiprocessor is worth more than any stage beyond the third. */
static int stages_for_products(const Plan *plan, const Ring *ring) {
    bool wants_more = ring->overlapped || ring->stage_bytes <= SMALL_STAGE_BYTES;
    int stages = stages_asked(plan, ring, 1, USUAL_STAGES + wants_more);
    int beside_a_block = (int)(shared_for_each(plan->job->target, 2) / ring->stage_bytes);
    bool keeps_a_block =
        plan->thread_bits <= WARPGROUP_THREAD_BITS && beside_a_block >= USUAL_STAGES;
    return keeps_a_block ? smaller(stages, beside_a_block) : stages;
}

int stages_for_ring(const Plan *plan, const Ring *ring) {
    if (plan->has_product)
        return stages_for_products(plan, ring);
    int stages = stages_asked(plan, ring, 1, bandwidth_stages(plan, ring));
    return bandwidth_most_stages(plan, ring->loop, stages);
}

int stages_for_roles(const Plan *plan) {
    int usual = plan->tensor_memory ? TENSOR_ROLE_STAGES : USUAL_ROLE_STAGES;
    int most = 0;
    for (uint32_t index = 0; index < plan->roles->rings.count; index++) {
        const Ring *ring = plan->roles->rings.items[index];
        most = larger(most, stages_asked(plan, ring, ring->slots_an_iteration, usual));
    }
    return smaller(most, MOST_STAGES);
}

/* A wait for tcgen05 is for all its products: see schedule/tensor_waits.h. */
void stages_set_distance(const Plan *plan, Ring *ring) {
    ring->in_flight = ring->stages >= USUAL_STAGES && !plan->tensor_memory ? ring->overlapped : 0;
    ring->distance = ring->stages - (ring->in_flight ? 2 : 1);
}
