/* What instructions call to have their accesses checked for order. ordering.h has the model. */
#ifndef PTXSIM_RACES_H
#define PTXSIM_RACES_H

#include "tests/tools/ptxsim/machine/machine.h"

/* An access that is about to be made, and what is known to be over by then. */
typedef struct {
    Warp *warp;
    Stamp stamp;
    View view;
} Accessor;

/* races.c */
void record_access(const Accessor *now, const Place *place, bool unchanged);
void forget_shared_accesses(Block *block);
Stamp last_write(Launch *launch, const Place *place, unsigned offset);
bool view_knows(const View *view, const Stamp *stamp, Track track);

/* release.c */
void await_release(Launch *launch, Stamp stamp);
bool is_released(const Launch *launch, const Stamp *stamp);
void order_after_read(Warp *warp, unsigned lane, const Place *place, bool acquires);
void order_before_write(Warp *warp, unsigned lane, const Place *place, bool releases);

/* lifetime.c */
void check_started(Warp *warp, unsigned lane, const Block *block);
Block *locate_block(Warp *warp, unsigned lane, uint64_t address);
void note_shared_user(Block *block, Stamp stamp);
void end_block(Warp *warp, unsigned lane);

/* multiply_registers.c */
void find_multiply_registers(SimModule *module);
void start_watching_registers(Warp *warp);
void claim_multiply_registers(Warp *warp, const Instruction *in);
void watch_multiply_registers(Warp *warp, const Instruction *in);

static inline uint32_t line_of(const Launch *launch, const Stamp *stamp) {
    return launch->module->code.items[stamp->pc].line;
}

/* True for an access by another cluster, and for an empty stamp. */
static inline bool is_foreign(const Cluster *cluster, const Stamp *stamp) {
    return stamp->time < cluster->start_time || stamp->cluster != cluster->slot;
}

static inline uint32_t *own_time(const Cluster *cluster, Track track, uint32_t agent) {
    return &cluster->own[cluster->launch->clocks.first[track] + agent];
}

static inline View lane_view(const Warp *warp, unsigned lane) {
    const Clock *seen = warp->threads[lane].seen;
    return (View){.launch = warp->launch,
                  .common = warp->block->common->times,
                  .seen = seen ? seen->times : warp->launch->no_times,
                  .own = warp->block->cluster->own,
                  .thread = agent_of(warp, lane),
                  .warp = warp->agent};
}

/* What an agent began before this time is over. */
static inline uint32_t known_time(const View *view, Track track, uint32_t agent) {
    uint32_t entry = view->launch->clocks.first[track] + agent;
    uint32_t time =
        view->common[entry] > view->seen[entry] ? view->common[entry] : view->seen[entry];
    bool is_own =
        track <= TRACK_PROGRESS && agent == (track < TRACK_MULTIPLIES ? view->thread : view->warp);
    return is_own && view->own[entry] > time ? view->own[entry] : time;
}

static inline LaneMask stamp_lanes(const Stamp *stamp) {
    return stamp->track == TRACK_DELIVERIES ? 1U << stamp->lane : stamp->lanes;
}

static inline Track ordinary_track(Access access) {
    return access & ACCESS_WRITE ? TRACK_WRITES : TRACK_READS;
}

/* The running instruction as an access by one lane. */
static inline Accessor lane_accessor(Warp *warp, unsigned lane, Track track, Access access) {
    Stamp stamp = {.time = warp->launch->time,
                   .lanes = 1U << lane,
                   .pc = pc_of(warp, warp->launch->current),
                   .access = access,
                   .warp = (uint16_t)warp->agent,
                   .cluster = warp->block->cluster->slot,
                   .track = track};
    return (Accessor){warp, stamp, lane_view(warp, lane)};
}

/* The same on behalf of every lane, each of which must be ordered after what it meets. */
static inline Accessor warp_accessor(Warp *warp, Track track, Access access) {
    Accessor accessor = lane_accessor(warp, 0, track, access);
    accessor.stamp.lanes = warp->alive;
    accessor.view = warp_view(warp);
    return accessor;
}

#endif
