/* The storage of vector clocks. It lasts as long as one cluster's run. */
#include "tests/tools/ptxsim/machine/machine.h"

static uint32_t agent_count(const Launch *launch, Track track) {
    const SimModule *module = launch->module;
    uint32_t warps = launch->cluster_size * launch->warp_count;
    bool has_async_proxy =
        module->uses_bulk_copies || module->uses_wgmma || module->uses_tensor_memory;
    switch (track) {
    case TRACK_WRITES:
        return launch->cluster_size > 1 ? warps * WARP_SIZE : 0;
    case TRACK_READS:
        return warps * WARP_SIZE;
    case TRACK_COPIES:
        return module->uses_copies ? warps * WARP_SIZE : 0;
    case TRACK_BULK_READS:
    case TRACK_BULK_WRITES:
        return module->uses_bulk_copies ? warps * WARP_SIZE : 0;
    case TRACK_SHARED_FENCED:
    case TRACK_COPIES_FENCED:
        return has_async_proxy ? warps * WARP_SIZE : 0;
    case TRACK_TENSOR_OPERATIONS:
        return module->uses_tensor_memory ? warps * WARP_SIZE : 0;
    case TRACK_TENSOR_LOADS:
    case TRACK_TENSOR_STORES:
        return module->uses_tensor_memory ? warps : 0;
    case TRACK_GLOBAL_FENCED:
    case TRACK_MAPS_FENCED:
        return module->uses_bulk_copies ? warps * WARP_SIZE : 0;
    case TRACK_MULTIPLIES:
    case TRACK_PROGRESS:
        return warps;
    case TRACK_PHASES:
    case TRACK_DELIVERIES:
        return module->uses_mbarriers ? launch->cluster_size * MAX_MBARRIERS : 0;
    case TRACK_BARRIERS:
        return launch->cluster_size * BARRIER_COUNT;
    case TRACK_COUNT:
        break;
    }
    return 0;
}

/* Where a cluster is one block, writes and reads are never passed on apart. TRACK_WRITES is then
 * empty, and so starts where TRACK_READS does and shares its entries. */
void lay_out_clocks(Launch *launch) {
    ClockLayout *layout = &launch->clocks;
    for (Track track = 0; track < TRACK_COUNT; track++) {
        layout->first[track] = layout->total;
        layout->size[track] = agent_count(launch, track);
        layout->total += layout->size[track];
    }
    launch->no_times = pool_take(&launch->pool, layout->total, sizeof(uint32_t));
    launch->warp_times = pool_take(&launch->pool, layout->total, sizeof(uint32_t));
}

void join_times(uint32_t *restrict into, const uint32_t *restrict from, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        into[i] = into[i] > from[i] ? into[i] : from[i];
}

void meet_times(uint32_t *least, const uint32_t *a, const uint32_t *b, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        least[i] = a[i] < b[i] ? a[i] : b[i];
}

void clock_drop(Cluster *cluster, Clock **clock) {
    if (*clock && --(*clock)->holders == 0) {
        (*clock)->next_spare = cluster->spare_clocks;
        cluster->spare_clocks = *clock;
    }
    *clock = NULL;
}

/* Gives times that may be changed, after copying a clock that others hold too. */
uint32_t *clock_edit(Cluster *cluster, Clock **clock) {
    if (*clock && (*clock)->holders == 1)
        return (*clock)->times;
    size_t size_bytes = cluster->launch->clocks.total * sizeof(uint32_t);
    Clock *copy = cluster->spare_clocks;
    if (copy)
        cluster->spare_clocks = copy->next_spare;
    else
        copy = pool_take(&cluster->pool, 1, sizeof *copy + size_bytes);
    copy->holders = 1;
    memcpy(copy->times, *clock ? (*clock)->times : cluster->launch->no_times, size_bytes);
    clock_drop(cluster, clock);
    *clock = copy;
    return copy->times;
}

/* Records that what one agent began before `time` is over. */
void clock_raise(Cluster *cluster, Clock **clock, Track track, uint32_t agent, uint32_t time) {
    join_times(clock_edit(cluster, clock) + cluster->launch->clocks.first[track] + agent, &time, 1);
}

/* What a clock alone says, to nobody in particular. */
View clock_view(const Cluster *cluster, const Clock *clock) {
    const uint32_t *none = cluster->launch->no_times;
    return (View){cluster->launch, none, clock ? clock->times : none, none, NO_THREAD, NO_THREAD};
}

void clock_join(Cluster *cluster, Clock **into, Clock *from, Tracks tracks) {
    if (!from || from == *into)
        return;
    if (!*into && tracks == ORDER_ALL) {
        from->holders++;
        *into = from;
        return;
    }
    const ClockLayout *layout = &cluster->launch->clocks;
    uint32_t *times = clock_edit(cluster, into);
    for (Track track = 0; track < TRACK_COUNT; track++) {
        uint32_t first = layout->first[track];
        if ((tracks >> track) & 1)
            join_times(times + first, from->times + first, layout->size[track]);
    }
}
