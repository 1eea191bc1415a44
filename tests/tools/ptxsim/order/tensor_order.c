/* The order of accesses to tensor memory. machine/tensor_memory.h has the model. */
#include "tests/tools/ptxsim/machine/tensor_memory.h"

/* What a lane's asynchronous instructions are ordered after. */
static View fenced_view(const Warp *warp, unsigned lane) {
    View view = lane_view(warp, lane);
    if (warp->launch->is_strict) {
        const Clock *synced = warp->threads[lane].synced;
        view.common = warp->launch->no_times;
        view.seen = synced ? synced->times : view.common;
    }
    return view;
}

/* For a load or a store. Every lane must be ordered after what it meets. */
Accessor tensor_warp_accessor(Warp *warp, Track track, Access access) {
    warp->launch->time++;
    Accessor accessor = warp_accessor(warp, track, access);
    if (!warp->launch->is_strict)
        return accessor;
    uint32_t *least = warp->launch->warp_times;
    accessor.view = fenced_view(warp, 0);
    for (unsigned lane = 1; lane < WARP_SIZE; lane++) {
        if (warp->threads[lane].synced == warp->threads[lane - 1].synced)
            continue;
        meet_times(least, accessor.view.seen, fenced_view(warp, lane).seen,
                   warp->launch->clocks.total);
        accessor.view.seen = least;
    }
    return accessor;
}

/* For a tcgen05.mma or .cp, as it reads shared memory. */
Accessor tensor_issue_accessor(Warp *warp, unsigned lane) {
    warp->launch->time++;
    Accessor accessor = lane_accessor(warp, lane, TRACK_TENSOR_OPERATIONS, ACCESS_ASYNC_PROXY);
    accessor.view = fenced_view(warp, lane);
    return accessor;
}

static uint32_t *waited_time(Warp *warp, Track track) {
    return &warp->tensor_waits[track - TRACK_TENSOR_LOADS];
}

static uint32_t *fenced_time(Warp *warp, Track track) {
    return &warp->tensor_fences[track - TRACK_TENSOR_LOADS];
}

static bool same_agent(const Stamp *a, const Stamp *b) {
    return a->track == b->track && a->warp == b->warp && a->lanes == b->lanes;
}

/* One thread's product follows its copies, the products of its chain, and the reads of any other
 * product. CUTLASS and Triton also copy scales over those that an earlier product reads. Only a
 * launch that is not strict takes all products and copies to run in the order of their issue. */
static bool is_pipelined(const TensorAccess *now, const View *view, const Stamp *earlier,
                         uint64_t chain) {
    const Stamp *stamp = &now->accessor.stamp;
    if (stamp->track != TRACK_TENSOR_OPERATIONS || earlier->track != TRACK_TENSOR_OPERATIONS)
        return false;
    if (!view->launch->is_strict)
        return view_knows(view, earlier, TRACK_PROGRESS);
    return same_agent(earlier, stamp) && (!chain || chain == now->chain);
}

static bool is_ordered(const TensorAccess *now, const View *view, const Stamp *earlier,
                       uint64_t chain) {
    Warp *warp = now->accessor.warp;
    if (earlier->track != TRACK_TENSOR_OPERATIONS && earlier->warp == warp->agent)
        return earlier->time < *waited_time(warp, earlier->track);
    return is_pipelined(now, view, earlier, chain) || view_knows(view, earlier, earlier->track);
}

static const char *what_is_missing(const TensorAccess *now, const Stamp *earlier, uint64_t chain) {
    Warp *warp = now->accessor.warp;
    View unfenced = lane_view(warp, first_lane(now->accessor.stamp.lanes));
    if (is_ordered(now, &unfenced, earlier, chain))
        return "no tcgen05.fence::after_thread_sync stands between";
    if (earlier->track == TRACK_TENSOR_OPERATIONS)
        return "no wait for a tcgen05.commit stands between";
    uint32_t warps = warp->launch->warp_count;
    Warp *other = &warp->block->cluster->blocks[earlier->warp / warps].warps[earlier->warp % warps];
    if (earlier->time >= *waited_time(other, earlier->track))
        return "no tcgen05.wait stands between";
    if (earlier->time >= *fenced_time(other, earlier->track))
        return "no tcgen05.fence::before_thread_sync stands between";
    return "nothing orders";
}

static void check_order(const TensorAccess *now, const Stamp *earlier, uint64_t chain,
                        TensorAddress at) {
    Warp *warp = now->accessor.warp;
    if (is_ordered(now, &now->accessor.view, earlier, chain) || warp->launch->request->allow_races)
        return;
    fail(warp, first_lane(now->accessor.stamp.lanes), SIM_FAULT_KERNEL,
         "data race: %s the %s by %s at line %u and this: lane %u, column %u of tensor memory",
         what_is_missing(now, earlier, chain), earlier->access & ACCESS_WRITE ? "write" : "read",
         describe_thread(warp, earlier->warp * WARP_SIZE + first_lane(earlier->lanes)),
         line_of(warp->launch, earlier), at.lane, at.column);
}

void check_tensor_history(const TensorAccess *now, const TensorHistory *history, TensorAddress at) {
    if (history->write.time)
        check_order(now, &history->write, history->chain, at);
    if (now->accessor.stamp.access & ACCESS_WRITE)
        for (uint32_t i = 0; i < history->reader_count; i++)
            check_order(now, &history->reads[i], 0, at);
}

void record_tensor_history(const TensorAccess *now, TensorHistory *history) {
    const Stamp *stamp = &now->accessor.stamp;
    if (stamp->access & ACCESS_WRITE) {
        history->write = *stamp;
        history->chain = now->chain;
        history->reader_count = 0;
        return;
    }
    uint32_t at = 0;
    while (at < history->reader_count && !same_agent(&history->reads[at], stamp))
        at++;
    if (at == MAX_TENSOR_READERS)
        fail(now->accessor.warp, first_lane(stamp->lanes), SIM_FAULT_PTX,
             "over %d readers of one cell of tensor memory are not simulated", MAX_TENSOR_READERS);
    history->reader_count += at == history->reader_count;
    history->reads[at] = *stamp;
}

static void publish_fenced_moves(Warp *warp) {
    for (Track track = TRACK_TENSOR_LOADS; track <= TRACK_TENSOR_STORES; track++)
        *own_time(warp->block->cluster, track, warp->agent) = *fenced_time(warp, track);
}

/* A load or store belongs to all 32 lanes, so each must fence it and then signal. */
void fence_before_sync(Warp *warp, LaneMask lanes) {
    bool is_news = memcmp(warp->tensor_fences, warp->tensor_waits, sizeof warp->tensor_waits) != 0;
    if (!is_news)
        return;
    warp->tensor_silent_lanes |= lanes & ~warp->tensor_fenced_lanes;
    warp->tensor_fenced_lanes |= lanes;
    if (warp->tensor_fenced_lanes == ALL_LANES)
        memcpy(warp->tensor_fences, warp->tensor_waits, sizeof warp->tensor_waits);
}

void signal_tensor_moves(Warp *warp, LaneMask lanes) {
    if (!warp->tensor_silent_lanes)
        return;
    warp->tensor_silent_lanes &= ~lanes;
    if (!warp->tensor_silent_lanes)
        publish_fenced_moves(warp);
}

void wait_for_tensor_moves(Warp *warp, Track track) {
    *waited_time(warp, track) = ++warp->launch->time;
    warp->tensor_fenced_lanes = 0;
    if (warp->launch->is_strict)
        return;
    fence_before_sync(warp, ALL_LANES);
    signal_tensor_moves(warp, ALL_LANES);
}

/* Neighbouring lanes that know the same share one clock. */
void fence_after_sync(Warp *warp, LaneMask lanes) {
    Cluster *cluster = warp->block->cluster;
    const Thread *last = NULL;
    EACH_LANE(lane, warp->launch->is_strict ? lanes : 0) {
        Thread *thread = &warp->threads[lane];
        clock_drop(cluster, &thread->synced);
        if (last && last->seen == thread->seen) {
            clock_join(cluster, &thread->synced, last->synced, ORDER_ALL);
        } else {
            clock_join(cluster, &thread->synced, thread->seen, ORDER_ALL);
            join_times(clock_edit(cluster, &thread->synced), warp->block->common->times,
                       warp->launch->clocks.total);
        }
        last = thread;
    }
}

static bool is_load(const Instruction *in) {
    return !strncmp(in->op->text, "tcgen05.ld", strlen("tcgen05.ld"));
}

void find_loaded_registers(SimModule *module) {
    if (!module->uses_tensor_memory)
        return;
    Instruction *end = module->code.items + module->code.count;
    bool *loaded = pool_take(&module->pool, module->register_bits.count, sizeof *loaded);
    for (const Instruction *in = module->code.items; in < end; in++)
        for (unsigned i = 0; is_load(in) && i < group_size(in, 0); i++)
            loaded[in->operands[i]] = true;
    for (Instruction *in = module->code.items; in < end; in++)
        for (unsigned i = 0; i < in->start[in->group_count]; i++)
            in->touches_loaded |= in->operands[i] >= 0 && loaded[in->operands[i]];
}

void claim_loaded_registers(Warp *warp, const Instruction *in) {
    if (!warp->load_times)
        warp->load_times = pool_take(&warp->launch->pool, warp->launch->module->register_bits.count,
                                     sizeof(uint32_t));
    for (unsigned i = 0; i < group_size(in, 0); i++)
        warp->load_times[in->operands[i]] = warp->launch->time;
}

/* The manual respects a true dependency on a loaded register, and Triton and CUTLASS rely on that.
 * It leaves other uses open, so a strict launch allows none before the wait. */
void watch_loaded_registers(Warp *warp, const Instruction *in) {
    if (!warp->launch->is_strict || !warp->load_times)
        return;
    for (unsigned i = 0; i < in->start[in->group_count]; i++) {
        Register number = in->operands[i];
        if (number >= 0 && warp->load_times[number] > *waited_time(warp, TRACK_TENSOR_LOADS) &&
            warp->load_times[number] > warp->block->cluster->start_time)
            fail(warp, 0, SIM_FAULT_KERNEL, "%s is used before the tcgen05.wait::ld for its load",
                 register_name(warp->launch, number));
    }
}
