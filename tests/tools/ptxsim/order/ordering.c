/* How what threads know passes between them: see ordering.h.
 *
 * A thread's knowledge has three parts. Block.common holds what barriers of the whole block have
 * told everyone. Thread.seen holds what it has learnt since. Cluster.own holds what each thread
 * and warp knows of its own agents, so that lanes need not have a clock each. */
#include "tests/tools/ptxsim/order/races.h"

static uint32_t earlier(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

/* Times that earlier clusters left behind are older than any access of this one. */
void start_ordering(Cluster *cluster) {
    const Launch *launch = cluster->launch;
    const ClockLayout *layout = &launch->clocks;
    pool_free(&cluster->pool);
    cluster->spare_clocks = NULL;
    cluster->releases = NULL;
    /* Program order: a thread knows all its ordinary accesses, and a warp how far it has run. */
    memset(cluster->own, 0xFF, layout->first[TRACK_COPIES] * sizeof(uint32_t));
    memset(cluster->own + layout->first[TRACK_PROGRESS], 0xFF,
           layout->size[TRACK_PROGRESS] * sizeof(uint32_t));
}

/* The lanes among `lanes` that share their clock with the first of them. */
static LaneMask alike_lanes(const Warp *warp, LaneMask lanes) {
    const Clock *seen = warp->threads[first_lane(lanes)].seen;
    LaneMask alike = 0;
    EACH_LANE(lane, lanes)
        alike |= (LaneMask)(warp->threads[lane].seen == seen) << lane;
    return alike;
}

/* What every lane knows, for an access on behalf of them all. It holds until the next call. */
View warp_view(Warp *warp) {
    View view = lane_view(warp, first_lane(warp->alive));
    view.thread = NO_THREAD;
    uint32_t *least = warp->launch->warp_times;
    LaneMask rest = warp->alive & ~alike_lanes(warp, warp->alive);
    for (; rest; rest &= ~alike_lanes(warp, rest)) {
        const uint32_t *other = lane_view(warp, first_lane(rest)).seen;
        meet_times(least, view.seen, other, warp->launch->clocks.total);
        view.seen = least;
    }
    return view;
}

/* Adds what a run of agents know of themselves, up to now. */
static void send_own(const Cluster *cluster, uint32_t *restrict times, Track track, uint32_t agent,
                     uint32_t count) {
    const ClockLayout *layout = &cluster->launch->clocks;
    const uint32_t *restrict own = cluster->own;
    uint32_t now = cluster->launch->time;
    uint32_t first = layout->first[track] + agent;
    for (uint32_t i = first; layout->size[track] && i < first + count; i++)
        times[i] = times[i] > earlier(own[i], now) ? times[i] : earlier(own[i], now);
}

/* Adds the lanes' past to a clock. */
void order_send(Warp *warp, LaneMask lanes, Clock **clock, Tracks tracks) {
    Cluster *cluster = warp->block->cluster;
    warp->launch->time++;
    signal_tensor_moves(warp, lanes);
    for (LaneMask rest = lanes; rest; rest &= ~alike_lanes(warp, rest))
        clock_join(cluster, clock, warp->threads[first_lane(rest)].seen, tracks);
    clock_join(cluster, clock, warp->block->common, tracks);
    uint32_t *times = clock_edit(cluster, clock);
    for (Track track = 0; track <= TRACK_PROGRESS; track++) {
        if (!((tracks >> track) & 1) || !warp->launch->clocks.size[track])
            continue;
        if (track >= TRACK_MULTIPLIES)
            send_own(cluster, times, track, warp->agent, 1);
        EACH_LANE(lane, track < TRACK_MULTIPLIES ? lanes : 0)
            send_own(cluster, times, track, agent_of(warp, lane), 1);
    }
}

/* Takes the clock that some lanes share, so that it can be changed once for them all. */
static Clock *take_seen(Warp *warp, LaneMask alike) {
    Clock *seen = warp->threads[first_lane(alike)].seen;
    if (seen)
        seen->holders -= (uint32_t)__builtin_popcount(alike) - 1;
    return seen;
}

static void give_seen(Warp *warp, LaneMask alike, Clock *seen) {
    if (seen)
        seen->holders += (uint32_t)__builtin_popcount(alike) - 1;
    EACH_LANE(lane, alike)
        warp->threads[lane].seen = seen;
}

void order_receive(Warp *warp, LaneMask lanes, Clock *clock, Tracks tracks) {
    for (LaneMask alike = 0; clock && lanes; lanes &= ~alike) {
        alike = alike_lanes(warp, lanes);
        Clock *seen = take_seen(warp, alike);
        clock_join(warp->block->cluster, &seen, clock, tracks);
        give_seen(warp, alike, seen);
    }
}

/* Tells the lanes that what one agent began before `time` is over. */
void order_note(Warp *warp, LaneMask lanes, Track track, uint32_t agent, uint32_t time) {
    for (LaneMask alike = 0; lanes; lanes &= ~alike) {
        alike = alike_lanes(warp, lanes);
        Clock *seen = take_seen(warp, alike);
        clock_raise(warp->block->cluster, &seen, track, agent, time);
        give_seen(warp, alike, seen);
    }
}

/* A barrier among some lanes of a warp. */
void order_lanes(Warp *warp, LaneMask lanes) {
    Cluster *cluster = warp->block->cluster;
    Clock *past = NULL;
    order_send(warp, lanes, &past, ORDER_ALL);
    EACH_LANE(lane, lanes)
        clock_drop(cluster, &warp->threads[lane].seen);
    give_seen(warp, lanes, past);
}

/* A barrier of the whole block. It also covers what threads did before they exited. */
void order_block(Block *block) {
    Cluster *cluster = block->cluster;
    Launch *launch = cluster->launch;
    block->barrier_time = ++launch->time;
    const Clock *joined = NULL;
    for (Warp *warp = block->warps; warp < block->warps + launch->warp_count; warp++) {
        signal_tensor_moves(warp, ALL_LANES);
        for (Thread *thread = warp->threads; thread < warp->threads + WARP_SIZE; thread++) {
            if (!thread->seen)
                continue;
            if (thread->seen != joined)
                join_times(block->common->times, thread->seen->times, launch->clocks.total);
            joined = thread->seen;
            clock_drop(cluster, &thread->seen);
        }
    }
    for (Track track = 0; track <= TRACK_PROGRESS; track++) {
        uint32_t count = launch->warp_count * (track < TRACK_MULTIPLIES ? WARP_SIZE : 1);
        send_own(cluster, block->common->times, track, block->rank * count, count);
    }
}

/* Whatever the lanes know to be over is now also fenced, in the way that `fenced` stands for. */
void order_proxy_fence(Warp *warp, LaneMask lanes, Track fenced) {
    Cluster *cluster = warp->block->cluster;
    const ClockLayout *layout = &warp->launch->clocks;
    Track plain = fenced == TRACK_COPIES_FENCED ? TRACK_COPIES : TRACK_READS;
    uint32_t to = layout->first[fenced];
    uint32_t from = layout->first[plain];
    uint32_t count = earlier(layout->size[fenced], layout->size[plain]);
    if (!count)
        return;
    uint32_t now = ++warp->launch->time;
    EACH_LANE(lane, lanes) {
        uint32_t agent = agent_of(warp, lane);
        cluster->own[to + agent] = earlier(cluster->own[from + agent], now);
        if (warp->threads[lane].synced) {
            uint32_t *synced = clock_edit(cluster, &warp->threads[lane].synced);
            join_times(synced + to, synced + from, count);
        }
    }
    for (LaneMask alike = 0; lanes; lanes &= ~alike) {
        alike = alike_lanes(warp, lanes);
        Clock *seen = take_seen(warp, alike);
        uint32_t *times = clock_edit(cluster, &seen);
        join_times(times + to, times + from, count);
        join_times(times + to, warp->block->common->times + from, count);
        give_seen(warp, alike, seen);
    }
}

void commit_group(Commits *commits, uint32_t time) {
    *APPEND(*commits) = time;
}

/* Groups complete in order, so one time says which are done. */
void wait_for_groups(const Commits *commits, uint64_t groups_left, uint32_t *done) {
    if (groups_left < commits->count)
        join_times(done, &commits->items[commits->count - 1 - groups_left], 1);
}
