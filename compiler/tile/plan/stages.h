/* The depth of a pipeline. See loops.h for what a ring, a stage and the distance are. */
#ifndef KILN_TILE_PLAN_STAGES_H
#define KILN_TILE_PLAN_STAGES_H

#include "compiler/tile/plan/loops.h"

#define FEWEST_STAGES 2
/* A third stage hides the latency. */
#define USUAL_STAGES 3
/* Enough for the highest latency hint. */
#define MOST_STAGES (MOST_LATENCY + 2)

/* The load's hint for the job's chip, or else its default one; 0 for none. */
int load_latency(const Plan *plan, const Op *load);
/* The most stages that are of use to an ordinary ring, and to the one that roles share. */
int stages_for_ring(const Plan *plan, const Ring *ring);
int stages_for_roles(const Plan *plan);
/* Sets `in_flight` and `distance` from the stages that the ring got. */
void stages_set_distance(const Plan *plan, Ring *ring);

#endif
