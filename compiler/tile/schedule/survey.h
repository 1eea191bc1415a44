/* What the consumers must know of a pipelined loop before they enter it. */
#ifndef KILN_TILE_SCHEDULE_SURVEY_H
#define KILN_TILE_SCHEDULE_SURVEY_H

#include "compiler/tile/plan/plan.h"

typedef struct {
    bool has_thread_reads; /* of its slots */
    /* Of the loads that wgmma or tcgen05 reads from its slots: their maps, with a bit for each
     * number, and whether some load has none. */
    uint32_t maps_for_products;
    bool has_unmapped_for_products;
    bool has_writes; /* to global memory, which a token may order after a copy */
    bool has_break;
    bool breaks_among_products; /* after one has started, and before another */
} LoopSurvey;

LoopSurvey loop_survey(const Plan *plan, const Op *loop);

#endif
