/* Finds data races within a cluster, by happens-before and not by schedule.
 *
 * Each piece of memory remembers its last plain write, and every access since that no later one
 * stands for. Pieces start at 16 bytes, and a page's are split when a narrower access reaches it.
 */
#include "tests/tools/ptxsim/order/races.h"

enum { PAGE_BYTES = 1024, WIDEST_PIECE_LOG2 = 4 };

/* A list of stamps, linked by their numbers in Launch.stamp_nodes. 0 ends it. */
typedef struct StampNode {
    Stamp stamp;
    uint32_t next;
} StampNode;

typedef struct {
    Stamp write;
    Stamp latest; /* of the accesses since */
    uint32_t others : 27;
    uint32_t additions : 4;    /* to that list; it is pruned when they wrap round */
    uint32_t others_write : 1; /* a strong write may be among them */
} Cell;

typedef struct ShadowPage {
    Cell *cells;
    Cell *by_piece[WIDEST_PIECE_LOG2 + 1]; /* the storage for each size of piece, once needed */
    unsigned piece_log2;
} ShadowPage;

static uint32_t add_node(Launch *launch, Stamp stamp, uint32_t next) {
    uint32_t number = launch->spare_stamp_nodes;
    if (number) {
        launch->spare_stamp_nodes = launch->stamp_nodes.items[number].next;
    } else {
        if (!launch->stamp_nodes.count)
            (void)APPEND(launch->stamp_nodes);
        number = launch->stamp_nodes.count;
        (void)APPEND(launch->stamp_nodes);
    }
    launch->stamp_nodes.items[number] = (StampNode){stamp, next};
    return number;
}

/* Gives the number of the node that came after it. */
static uint32_t remove_node(Launch *launch, uint32_t number) {
    uint32_t next = launch->stamp_nodes.items[number].next;
    launch->stamp_nodes.items[number].next = launch->spare_stamp_nodes;
    launch->spare_stamp_nodes = number;
    return next;
}

static Cell copy_cell(Launch *launch, const Cell *cell) {
    Cell copy = *cell;
    copy.others = 0;
    for (uint32_t at = cell->others; at; at = launch->stamp_nodes.items[at].next)
        copy.others = add_node(launch, launch->stamp_nodes.items[at].stamp, copy.others);
    return copy;
}

static inline void clear_cell(Launch *launch, Cell *cell) {
    for (uint32_t at = cell->others; at;)
        at = remove_node(launch, at);
    *cell = (Cell){0};
}

static void clear_page(Launch *launch, ShadowPage *page) {
    for (size_t i = 0; page->cells && i < (size_t)PAGE_BYTES >> page->piece_log2; i++)
        clear_cell(launch, &page->cells[i]);
    page->cells = NULL;
}

static void split_page(Launch *launch, ShadowPage *page, unsigned piece_log2) {
    size_t count = PAGE_BYTES >> piece_log2;
    if (!page->by_piece[piece_log2])
        page->by_piece[piece_log2] = pool_take(&launch->pool, count, sizeof(Cell));
    Cell *cells = page->by_piece[piece_log2];
    for (size_t i = 0; page->cells && i < count; i++)
        cells[i] = copy_cell(launch, &page->cells[i >> (page->piece_log2 - piece_log2)]);
    clear_page(launch, page);
    page->cells = cells;
    page->piece_log2 = piece_log2;
}

/* The next block starts with wide pieces, whatever an epilogue split them into. */
void forget_shared_accesses(Block *block) {
    for (size_t i = 0; block->shared.shadow && i <= block->shared.size_bytes / PAGE_BYTES; i++)
        clear_page(block->cluster->launch, &block->shared.shadow[i]);
}

/* Accesses are aligned to their size, so none crosses a page. */
static inline Cell *cells_of(Launch *launch, const Place *place, unsigned *piece_log2) {
    Region *region = place->region;
    if (!region->shadow)
        region->shadow =
            pool_take(&launch->pool, region->size_bytes / PAGE_BYTES + 1, sizeof(ShadowPage));
    uint64_t offset = place->address - region->address;
    ShadowPage *page = &region->shadow[offset / PAGE_BYTES];
    unsigned wanted = (unsigned)__builtin_ctz(place->size | 1U << WIDEST_PIECE_LOG2);
    if (!page->cells || wanted < page->piece_log2)
        split_page(launch, page, wanted);
    *piece_log2 = page->piece_log2;
    return &page->cells[offset % PAGE_BYTES >> page->piece_log2];
}

static inline bool is_ordinary(const Stamp *stamp) {
    return stamp->track <= TRACK_READS;
}

/* True for an ordinary access of this block that a barrier of the whole block has followed. */
static inline bool is_behind_barrier(const Warp *warp, const Stamp *stamp) {
    return stamp->time < warp->block->barrier_time && is_ordinary(stamp) &&
           (uint32_t)stamp->warp - warp->block->warps->agent < warp->launch->warp_count;
}

/* The stamp's lanes whose access the view does not know to be over, going by one track. */
static inline LaneMask unknown_lanes(const View *view, const Stamp *stamp, Track track) {
    if (track >= TRACK_MULTIPLIES && track <= TRACK_PROGRESS)
        return stamp->time < known_time(view, track, stamp->warp) ? 0 : ALL_LANES;
    /* A wait for the thread's bulk groups also covers a load's reading of its map. */
    if (track == TRACK_DELIVERIES && stamp->time < known_time(view, track, stamp->mbarrier))
        return 0;
    if (track == TRACK_DELIVERIES && !(stamp->access & ACCESS_MAP))
        return stamp_lanes(stamp);
    track = track == TRACK_DELIVERIES ? TRACK_BULK_READS : track;
    LaneMask unknown = 0;
    EACH_LANE(lane, stamp_lanes(stamp)) {
        bool known = stamp->time < known_time(view, track, stamp->warp * WARP_SIZE + lane);
        if (known && stamp->access & ACCESS_COLLECTIVE)
            return 0;
        unknown |= (LaneMask)!known << lane;
    }
    return unknown;
}

bool view_knows(const View *view, const Stamp *stamp, Track track) {
    return !unknown_lanes(view, stamp, track);
}

/* An access through the async proxy needs a proxy fence after one through the generic proxy.
 * CUTLASS has none after cp.async, nor Triton after it has read tcgen05.alloc's result, so only a
 * strict launch asks for those. */
static inline Track needed_track(const Accessor *now, const Stamp *earlier, const Place *place) {
    if (!(now->stamp.access & ACCESS_ASYNC_PROXY))
        return earlier->track;
    bool shared = place->space == SPACE_SHARED;
    if (place->bytes == now->warp->block->allocation_word && !now->warp->launch->is_strict)
        return earlier->track;
    if (is_ordinary(earlier))
        return shared ? TRACK_SHARED_FENCED : TRACK_GLOBAL_FENCED;
    if (earlier->track == TRACK_COPIES && shared && now->warp->launch->is_strict)
        return TRACK_COPIES_FENCED;
    return earlier->track;
}

static inline bool conflicts(const Stamp *earlier, const Stamp *now) {
    unsigned either = earlier->access | now->access;
    return either & ACCESS_WRITE && !(earlier->access & now->access & ACCESS_STRONG) &&
           !(either & ACCESS_AROUND && either & ACCESS_NARROW);
}

/* Accesses by other clusters count as ordered, since only races within a cluster are sought. */
static inline bool races(const Accessor *now, const Stamp *earlier, const Place *place) {
    if (!conflicts(earlier, &now->stamp) || is_foreign(now->warp->block->cluster, earlier))
        return false;
    Track track = needed_track(now, earlier, place);
    if (track == earlier->track && is_behind_barrier(now->warp, earlier))
        return false;
    /* A proxy fence does not publish a write, as a signal of too narrow a scope shows. */
    bool reads_fenced = track != earlier->track && !(now->stamp.access & ACCESS_WRITE);
    if (reads_fenced && earlier->warp / now->warp->launch->warp_count != now->warp->block->rank &&
        unknown_lanes(&now->view, earlier, earlier->track))
        return true;
    return unknown_lanes(&now->view, earlier, track);
}

static const char *verb(const Stamp *stamp) {
    return stamp->access & ACCESS_WRITE ? "write" : "read";
}

/* True for an asynchronous access that not even the thread that began it has waited for. */
static bool is_in_flight(const Accessor *now, const Stamp *stamp, unsigned lane) {
    if (is_ordinary(stamp) || stamp->track == TRACK_DELIVERIES)
        return !is_ordinary(stamp);
    uint32_t agent = stamp->warp;
    if (stamp->track != TRACK_MULTIPLIES)
        agent = agent * WARP_SIZE + lane;
    return stamp->time >= *own_time(now->warp->block->cluster, stamp->track, agent);
}

static _Noreturn void fail_race(const Accessor *now, const Stamp *earlier, const Place *place) {
    Warp *warp = now->warp;
    Launch *launch = warp->launch;
    unsigned lane = first_lane(stamp_lanes(&now->stamp));
    const Instruction *in = &launch->module->code.items[earlier->pc];
    const char *where = describe_place(launch, place);
    View unfenced = lane_view(warp, lane);
    if (now->stamp.track == TRACK_TENSOR_OPERATIONS &&
        view_knows(&unfenced, earlier, earlier->track) &&
        view_knows(&unfenced, earlier, needed_track(now, earlier, place)))
        fail(warp, lane, SIM_FAULT_KERNEL,
             "no tcgen05.fence::after_thread_sync stands between the write at line %u and this "
             "read: %s",
             in->line, where);
    LaneMask unknown = unknown_lanes(&now->view, earlier, earlier->track);
    if (!unknown)
        fail(warp, lane, SIM_FAULT_KERNEL,
             "no fence.proxy.async stands between the %s at line %u and this %s: %s", verb(earlier),
             in->line, verb(&now->stamp), where);
    const char *who = describe_thread(warp, earlier->warp * WARP_SIZE + first_lane(unknown));
    if (is_in_flight(now, earlier, first_lane(unknown)))
        fail(warp, lane, SIM_FAULT_KERNEL,
             "data race: this %s meets the asynchronous %s by %s at line %u before its wait: %s",
             verb(&now->stamp), verb(earlier), who, in->line, where);
    fail(warp, lane, SIM_FAULT_KERNEL,
         "data race: nothing orders this %s after the %s by %s at line %u: %s", verb(&now->stamp),
         verb(earlier), who, in->line, where);
}

static void check_released(const Accessor *now, const Stamp *earlier, const Place *place) {
    Warp *warp = now->warp;
    bool matters = earlier->access & ACCESS_MAP || !(now->stamp.access & ACCESS_WRITE);
    if (matters && conflicts(earlier, &now->stamp) && is_foreign(warp->block->cluster, earlier) &&
        !is_released(warp->launch, earlier))
        fail(warp, first_lane(stamp_lanes(&now->stamp)), SIM_FAULT_KERNEL,
             "data race: another block's bulk copy at line %u may still %s this, since no release "
             "follows a full wait for it: %s",
             line_of(warp->launch, earlier), verb(earlier), describe_place(warp->launch, place));
}

static inline void check(const Accessor *now, const Stamp *earlier, const Place *place) {
    if (now->stamp.access & ACCESS_NONCOHERENT &&
        (earlier->access & (ACCESS_WRITE | ACCESS_AROUND)) == ACCESS_WRITE)
        fail(now->warp, first_lane(now->stamp.lanes), SIM_FAULT_KERNEL,
             "a non-coherent load may miss the write at line %u: %s",
             now->warp->launch->module->code.items[earlier->pc].line,
             describe_place(now->warp->launch, place));
    if (earlier->track == TRACK_BULK_WRITES || earlier->access & ACCESS_MAP)
        check_released(now, earlier, place);
    if (races(now, earlier, place) && !now->warp->launch->request->allow_races)
        fail_race(now, earlier, place);
}

static inline bool same_agent(const Stamp *a, const Stamp *b) {
    if (a->track != b->track || a->access != b->access)
        return false;
    return a->track == TRACK_DELIVERIES ? a->mbarrier == b->mbarrier : a->warp == b->warp;
}

/* Takes from an earlier stamp what the new one stands for: whoever is ordered after the new access
 * is ordered after that part too. Says whether nothing is left. */
static inline bool supersedes(const Accessor *now, Stamp *earlier) {
    const Stamp *stamp = &now->stamp;
    if (is_foreign(now->warp->block->cluster, earlier))
        return !(earlier->access & ~stamp->access & ACCESS_WRITE);
    if (!same_agent(earlier, stamp))
        return earlier->access == stamp->access && is_ordinary(stamp) &&
               is_behind_barrier(now->warp, earlier);
    if (earlier->track == TRACK_DELIVERIES || is_behind_barrier(now->warp, earlier))
        return true;
    earlier->lanes &= ~stamp->lanes;
    return !earlier->lanes;
}

static void drop_superseded(const Accessor *now, Cell *cell) {
    Launch *launch = now->warp->launch;
    StampNode *nodes = launch->stamp_nodes.items;
    uint32_t first = cell->others;
    for (uint32_t *link = &first; *link;) {
        if (supersedes(now, &nodes[*link].stamp))
            *link = remove_node(launch, *link);
        else
            link = &nodes[*link].next;
    }
    cell->others = first;
    cell->others_write &= first != 0;
}

/* Such a list is pruned at once, so that memory which every block reads stays cheap. */
static inline bool starts_foreign(const Accessor *now, const Cell *cell) {
    const StampNode *nodes = now->warp->launch->stamp_nodes.items;
    return cell->others && is_foreign(now->warp->block->cluster, &nodes[cell->others].stamp);
}

static inline void remember(const Accessor *now, Cell *cell) {
    const Stamp *stamp = &now->stamp;
    Stamp *latest = &cell->latest;
    if (latest->time == stamp->time && latest->cluster == stamp->cluster &&
        same_agent(latest, stamp) && stamp->track != TRACK_DELIVERIES) {
        latest->lanes |= stamp->lanes;
        return;
    }
    if (!supersedes(now, latest)) {
        if (++cell->additions == 0 || starts_foreign(now, cell))
            drop_superseded(now, cell);
        cell->others = add_node(now->warp->launch, *latest, cell->others);
        cell->others_write |= (latest->access & ACCESS_WRITE) != 0;
    }
    *latest = *stamp;
}

/* Replicas of an element may each store it, or each copy it. CUTLASS has every lane of a warp
 * issue the same bulk store. */
static inline bool may_repeat(const Stamp *earlier, const Stamp *now) {
    if (is_ordinary(earlier))
        return now->track <= TRACK_COPIES;
    if (earlier->track == TRACK_BULK_WRITES)
        return earlier->pc == now->pc && earlier->warp == now->warp && earlier->lanes != now->lanes;
    return earlier->track == TRACK_COPIES && now->track == TRACK_COPIES;
}

static inline void record_piece(const Accessor *now, Cell *cell, const Place *place,
                                bool unchanged) {
    Launch *launch = now->warp->launch;
    const Stamp *stamp = &now->stamp;
    if (!(unchanged && may_repeat(&cell->write, stamp)))
        check(now, &cell->write, place);
    else if (races(now, &cell->write, place)) {
        cell->write = *stamp;
        return;
    }
    check(now, &cell->latest, place);
    if (stamp->access & ACCESS_WRITE || cell->others_write)
        for (uint32_t at = cell->others; at; at = launch->stamp_nodes.items[at].next)
            check(now, &launch->stamp_nodes.items[at].stamp, place);
    if ((stamp->access & (ACCESS_WRITE | ACCESS_STRONG)) != ACCESS_WRITE) {
        remember(now, cell);
        return;
    }
    clear_cell(launch, cell);
    cell->write = *stamp;
}

/* The last plain write to a byte of the place. */
Stamp last_write(Launch *launch, const Place *place, unsigned offset) {
    Place piece = {.region = place->region, .address = place->address + offset};
    unsigned piece_log2 = 0;
    return cells_of(launch, &piece, &piece_log2)->write;
}

/* `unchanged` says that a write stores what is there already, so it may repeat another. */
void record_access(const Accessor *now, const Place *place, bool unchanged) {
    unsigned piece_log2 = 0;
    Cell *cell = cells_of(now->warp->launch, place, &piece_log2);
    for (Cell *end = cell + (place->size >> piece_log2); cell < end; cell++)
        record_piece(now, cell, place, unchanged);
}
