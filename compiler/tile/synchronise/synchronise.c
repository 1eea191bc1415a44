/* Walks the machine code with the accesses that no barrier has yet followed on some path. */
#include "compiler/ir/builder.h"
#include "compiler/tile/synchronise/tokens.h"

#define PROXY_FENCE_VERSION 80

/* Lists never change, so the paths of a branch share what they had before it. */
typedef struct Use {
    const struct Use *next;
    ByteRange bytes;
    bool writes;
    const Buffer *buffer;
} Use;

typedef struct {
    bool is_reached;
    const Use *pending;
    uint32_t synced; /* the time of the last barrier */
} State;

typedef struct {
    Op **link; /* that points to it */
    bool has_fence;
} Barrier;

typedef LIST(Barrier *) Barriers;

typedef struct {
    Op **link;
    State state;
} BackEdge;

typedef struct Loop {
    struct Loop *outer;
    uint32_t entry_time;
    const Use *exposed; /* what an iteration may do before its first barrier */
    LIST(BackEdge) back_edges;
    State after; /* from its breaks */
} Loop;

typedef struct {
    Job *job;
    Builder *builder;
    Tokens tokens; /* with the clock, and the present path's `synced` */
    bool is_reached;
    const Use *pending;
    Loop *loop;
    /* By the number of a buffer: the barriers that came first after a write to it. */
    Barriers *after_write;
    bool is_of_tensor_memory; /* which hazards it replaces */
    Value warpgroup_barrier;  /* see Hazard */
} Walk;

static State state_of(const Walk *walk) {
    return (State){walk->is_reached, walk->pending, walk->tokens.synced};
}

static void resume(Walk *walk, State state) {
    walk->is_reached = state.is_reached;
    walk->pending = state.pending;
    walk->tokens.synced = state.synced;
}

static bool meets(const Use *uses, const Use *use) {
    for (; uses; uses = uses->next) {
        bool overlaps = uses->bytes.start < use->bytes.end && use->bytes.start < uses->bytes.end;
        if (overlaps && (uses->writes || use->writes))
            return true;
    }
    return false;
}

static const Use *with_use(Job *job, const Use *uses, Use use) {
    for (const Use *known = uses; known; known = known->next) {
        if (known->bytes.start == use.bytes.start && known->bytes.end == use.bytes.end &&
            known->writes == use.writes && (!use.writes || known->buffer == use.buffer))
            return uses;
    }
    Use *added = SCRATCH_ARRAY(job, Use, 1);
    *added = use;
    added->next = uses;
    return added;
}

static State join(Job *job, State left, State right) {
    if (!left.is_reached || !right.is_reached)
        return left.is_reached ? left : right;
    const Use *known = left.pending;
    for (const Use *use = right.pending; use && use != known; use = use->next)
        left.pending = with_use(job, left.pending, *use);
    left.synced = smaller(left.synced, right.synced);
    return left;
}

/* `link` points to the barrier. */
static void pass_barrier(Walk *walk, Op **link) {
    Barrier *barrier = SCRATCH_ARRAY(walk->job, Barrier, 1);
    *barrier = (Barrier){link};
    for (const Use *use = walk->pending; use; use = use->next) {
        if (use->writes && use->buffer)
            SCRATCH_PUSH(walk->job, walk->after_write[use->buffer->number], barrier);
    }
    walk->pending = NULL;
    walk->tokens.synced = ++walk->tokens.clock;
}

/* Returns the link after the new barrier. */
static Op **add_barrier(Walk *walk, Op **link) {
    Op barrier = barrier_request(walk->tokens.plan);
    Value operands[] = {NULL, walk->warpgroup_barrier};
    if (walk->warpgroup_barrier)
        barrier = (Op){
            .code = OP_PTX, .operands = operands, .operand_count = 2, .text = "bar.sync $r0, 128"};
    build_at(walk->builder, link, &barrier);
    pass_barrier(walk, link);
    return &(*link)->next;
}

/* Each thread fences its own writes, before the barrier that shows them to the others. */
static void fence_writes(Walk *walk, const Buffer *buffer) {
    Barriers *barriers = &walk->after_write[buffer->number];
    for (uint32_t index = 0; index < barriers->count; index++) {
        Barrier *barrier = barriers->items[index];
        Op fence = {.code = OP_PTX,
                    .operands = (Value[]){NULL},
                    .operand_count = 1,
                    .immediate = PROXY_FENCE_VERSION,
                    .text = "fence.proxy.async.shared::cta"};
        if (!barrier->has_fence)
            build_at(walk->builder, barrier->link, &fence);
        barrier->has_fence = true;
    }
    barriers->count = 0;
}

static Op **visit_shared(Walk *walk, Op **link, const Hazard *hazard) {
    bool writes = hazard->kind == HAZARD_WILL_WRITE || hazard->kind == HAZARD_WRITTEN;
    Use use = {NULL, hazard->bytes, writes, hazard->buffer};
    if (hazard->kind != HAZARD_WRITTEN) {
        if (meets(walk->pending, &use))
            link = add_barrier(walk, link);
        for (Loop *loop = walk->loop; loop && loop->entry_time > walk->tokens.synced;
             loop = loop->outer)
            loop->exposed = with_use(walk->job, loop->exposed, use);
    }
    if (hazard->kind == HAZARD_ASYNC_READ)
        fence_writes(walk, hazard->buffer);
    if (hazard->kind != HAZARD_WILL_WRITE)
        walk->pending = with_use(walk->job, walk->pending, use);
    return link;
}

/* Returns the link to the op after the hazard, which is gone. */
static Op **visit_hazard(Walk *walk, Op **link) {
    const Hazard *hazard = (*link)->detail;
    if (hazard->is_of_tensor_memory != walk->is_of_tensor_memory)
        return &(*link)->next;
    walk->warpgroup_barrier = hazard->warpgroup_barrier;
    if (!hazard->op) {
        link = visit_shared(walk, link, hazard);
    } else {
        if (hazard->kind == HAZARD_ACCESS && tokens_need_barrier(&walk->tokens, hazard))
            link = add_barrier(walk, link);
        tokens_record(&walk->tokens, hazard);
    }
    *link = (*link)->next;
    return link;
}

static void visit_region(Walk *walk, Region *region);

static void visit_if(Walk *walk, Op *op) {
    State before = state_of(walk);
    visit_region(walk, &op->regions[0]);
    State if_true = state_of(walk);
    resume(walk, before);
    visit_region(walk, &op->regions[1]);
    resume(walk, join(walk->job, if_true, state_of(walk)));
}

/* What one iteration leaves pending must not meet what the next does before its first barrier. */
static State close_back_edge(Walk *walk, const Loop *loop, BackEdge edge) {
    resume(walk, edge.state);
    for (const Use *use = loop->exposed; use; use = use->next) {
        if (meets(walk->pending, use))
            add_barrier(walk, edge.link);
    }
    return state_of(walk);
}

static void visit_loop(Walk *walk, Op *op) {
    State before = state_of(walk);
    Loop loop = {walk->loop, ++walk->tokens.clock};
    walk->loop = &loop;
    visit_region(walk, op->regions);
    walk->loop = loop.outer;
    /* What an iteration leaves pending can reach the exit: in a `for` always, and in a `loop` if
     * some break has no barrier before it. */
    bool ends_at_head =
        op->code == OP_FOR || (loop.after.is_reached && loop.after.synced < loop.entry_time);
    State after = op->code == OP_FOR ? join(walk->job, before, loop.after) : loop.after;
    for (uint32_t index = 0; index < loop.back_edges.count; index++) {
        State repeated = close_back_edge(walk, &loop, loop.back_edges.items[index]);
        if (ends_at_head)
            after = join(walk->job, after, repeated);
    }
    resume(walk, after);
}

static void visit_exit(Walk *walk, Op **link) {
    if ((*link)->code == OP_CONTINUE)
        SCRATCH_PUSH(walk->job, walk->loop->back_edges, ((BackEdge){link, state_of(walk)}));
    if ((*link)->code == OP_BREAK)
        walk->loop->after = join(walk->job, walk->loop->after, state_of(walk));
    walk->is_reached &= (*link)->code == OP_YIELD;
}

static void visit_region(Walk *walk, Region *region) {
    for (Op **link = &region->first; *link;) {
        Op *op = *link;
        if (op->code == OP_HAZARD) {
            link = visit_hazard(walk, link);
            continue;
        }
        if (op->code == OP_BARRIER)
            pass_barrier(walk, link);
        else if (op->code == OP_IF)
            visit_if(walk, op);
        else if (op_is_loop(op))
            visit_loop(walk, op);
        else if (!op->next)
            visit_exit(walk, link);
        link = &op->next;
    }
}

static void synchronise(const Plan *plan, Builder *builder, bool is_of_tensor_memory) {
    Job *job = plan->job;
    Walk walk = {job, builder, tokens_create(plan), .is_reached = true,
                 .is_of_tensor_memory = is_of_tensor_memory};
    walk.after_write = SCRATCH_ARRAY(job, Barriers, plan->buffers.count);
    visit_region(&walk, &builder->function->body);
}

/* Tensor memory comes second, since any barrier serves it, and its own may be narrower. */
void tile_synchronise(const Plan *plan, Module *module, Function *kernel) {
    Builder *builder = builder_create(plan->job, module, kernel);
    if (plan->tensor_memory)
        settle_tensor_guards(plan->job, builder);
    synchronise(plan, builder, false);
    if (!plan->tensor_memory)
        return;
    synchronise(plan, builder, true);
    drop_repeated_fences(&kernel->body);
}

void describe_hazard(const void *job, const Op *op, Text *text) {
    static const char *const kinds[] = {
        [HAZARD_READ] = "reads",
        [HAZARD_ASYNC_READ] = "wgmma or TMA reads",
        [HAZARD_WILL_WRITE] = "will write",
        [HAZARD_WRITTEN] = "has written",
        [HAZARD_ACCESS] = "ordered by a token:",
        [HAZARD_JOIN] = "joins tokens:",
        [HAZARD_UNKNOWN_ACCESSES] = "takes a token from",
    };
    if (op->code != OP_HAZARD)
        return;
    const Hazard *hazard = op->detail;
    if (hazard->kind == HAZARD_TENSOR_EVENT)
        text_add((Job *)job, text, tensor_event_name(hazard->event));
    else if (hazard->is_of_tensor_memory)
        text_format((Job *)job, text, "%s tensor memory", kinds[hazard->kind]);
    else if (hazard->op)
        text_format((Job *)job, text, "%s %s", kinds[hazard->kind], op_name(hazard->op));
    else
        text_format((Job *)job, text, "%s %u..%u", kinds[hazard->kind], hazard->bytes.start,
                    hazard->bytes.end);
}
