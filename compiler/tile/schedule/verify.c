/* Checks the scheduled level by playing it through with no data.
 *
 * Slot numbers, the priming count and whether a product is pending are followed exactly. Every
 * other condition is unknown, so both sides of its branch are played, one after the other, and
 * exits under it are not taken. A pipelined loop is played for long enough to go twice around its
 * ring. */
#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/products.h"
#include "compiler/tile/plan/roles.h"
#include "compiler/tile/plan/stages.h"
#include "compiler/tile/schedule/schedule.h"
#include "compiler/tile/schedule/tensor_waits.h"

#define PLAYED_ITERATIONS (2 * MOST_STAGES)
#define UNKNOWN INT64_MIN

/* A time of 0 is never. */
typedef struct {
    bool is_filled;
    bool is_unread;
    uint32_t group;       /* of the copy that filled it; 0 if it was written */
    uint32_t product;     /* the latest that reads it */
    uint32_t last_use_at; /* the time of its latest read */
} Slot;

typedef struct {
    int64_t number;   /* of a scalar, or in a variable */
    uint32_t product; /* the latest that adds to a variable or reads it */
    bool has_reader;  /* of a buffer: dead code may have taken its slot_read */
    Slot *slots;      /* of a buffer; of a slot_read, its own */
} Known;

/* A role holds a slot from its wait to its arrival. */
typedef struct {
    bool is_held[MOST_STAGES];
    uint32_t product[MOST_STAGES]; /* the latest that reads it */
    bool has_turn;
} RoleSlots;

typedef struct {
    const Plan *plan;
    const char *pass;
    Known *known; /* by id */
    uint32_t time;
    uint32_t groups_committed;
    uint32_t groups_landed;
    uint32_t groups_visible; /* to all threads: landed before the latest barrier */
    uint32_t products_started;
    uint32_t products_ended;
    uint32_t products_ended_for_all;
    uint32_t barrier_time;
    RoleSlots role; /* of the role in hand */
} Play;

static void require(const Play *play, const Op *op, bool holds, const char *fault) {
    if (!holds)
        job_fail(play->plan->job, COMPILE_INTERNAL, op->location, "after %s, `%s` %s", play->pass,
                 op_name(op), fault);
}

static Known *known_of(const Play *play, const Op *value) {
    return &play->known[value->id];
}

static int64_t number_of(const Play *play, const Op *value) {
    return known_of(play, value)->number;
}

static Slot *slot_of(const Play *play, const Op *op, const Op *slot) {
    const Ring *ring = buffer_of(op->operands[0])->ring;
    int64_t number = slot ? number_of(play, slot) : 0;
    require(play, op, number >= 0 && number < (ring ? ring->stages : 1),
            "names no slot of its ring");
    return &known_of(play, op->operands[0])->slots[number];
}

static bool is_in_roles_ring(const Play *play, const Op *op) {
    return play->plan->roles && buffer_of(op->operands[0])->ring;
}

static void require_held(const Play *play, const Op *op, const Op *slot) {
    slot_of(play, op, slot);
    require(play, op, play->role.is_held[number_of(play, slot)],
            "uses a slot that its role has not waited for");
}

static void take_slot(Play *play, const Op *op) {
    if (op->immediate)
        return;
    bool *is_held = &play->role.is_held[number_of(play, op->operands[1])];
    require(play, op, !*is_held, "waits for a slot that its role has not released");
    *is_held = true;
}

static void release_slot(Play *play, const Op *op) {
    int64_t slot = number_of(play, op->operands[1]);
    if (op->operands[2] && !number_of(play, op->operands[2]))
        return;
    require(play, op, play->role.is_held[slot], "arrives twice for one wait");
    require(play, op,
            play->role.product[slot] <= play->products_ended ||
                play->plan->roles->releases_by_commit,
            "releases a slot that a product may still read");
    play->role.is_held[slot] = false;
}

/* Barriers for a lone slot are left to the pass that synchronises. A ring brings its own. */
static void fill(Play *play, const Op *op, const Op *number, uint32_t group) {
    if (number && is_in_roles_ring(play, op)) {
        require_held(play, op, number);
        return;
    }
    Slot *slot = slot_of(play, op, number);
    bool is_released =
        slot->last_use_at <= play->barrier_time && slot->product <= play->products_ended_for_all;
    require(play, op, !number || !slot->is_unread, "refills a slot that has not been read");
    require(play, op, !number || is_released, "refills a slot that some thread may still read");
    *slot = (Slot){true, known_of(play, op->operands[0])->has_reader, group};
}

static void read_slot(Play *play, const Op *op) {
    Slot *slot = slot_of(play, op, op->operands[1]);
    known_of(play, op)->slots = slot;
    if (op->operands[1] && is_in_roles_ring(play, op)) {
        require_held(play, op, op->operands[1]);
        return;
    }
    uint32_t arrived = op->operands[1] ? play->groups_visible : play->groups_landed;
    require(play, op, slot->is_filled, "reads a slot that nothing has filled");
    require(play, op, slot->group <= arrived, "reads a slot whose copy has not been waited for");
    slot->is_unread = false;
    slot->last_use_at = play->time;
}

static void start_product(Play *play, const Op *op) {
    require(play, op, !op->operands[TURN_SLOT] || !play->role.has_turn,
            "waits for a turn that it has");
    play->role.has_turn |= op->operands[TURN_SLOT] != NULL;
    known_of(play, op->operands[2])->product = ++play->products_started;
    for (int side = 0; side < plan_of(play->plan, op)->mma->operand_count; side++) {
        const Op *tile = op->operands[mma_operand_slot(side)];
        if (tile->code == OP_VARIABLE)
            known_of(play, tile)->product = play->products_started;
        if (tile->code != OP_SLOT_READ)
            continue;
        known_of(play, tile)->slots->product = play->products_started;
        if (tile->operands[1])
            play->role.product[number_of(play, tile->operands[1])] = play->products_started;
    }
}

static void touch_variable(Play *play, const Op *op) {
    Known *variable = known_of(play, op->operands[0]);
    require(play, op,
            variable->product <= play->products_ended || plan_of(play->plan, op)->is_streamed,
            "touches a variable that a product still adds to or reads");
    if (op->code == OP_GET)
        known_of(play, op)->number = variable->number;
    else
        variable->number = number_of(play, op->operands[1]);
}

static uint32_t all_but(uint32_t count, uint64_t pending, uint32_t so_far) {
    return count > pending + so_far ? count - (uint32_t)pending : so_far;
}

/* Follows the priming count, and nothing that the kernel itself computes. */
static int64_t compute(const Play *play, const Op *op) {
    if (op->code == OP_CONSTANT && (op->type == TYPE(I32) || op->type == TYPE(BOOL)))
        return constant_signed(op);
    bool is_followed = op->code == OP_SUB || op->code == OP_EQ;
    if (!is_followed || op->operands[0]->code != OP_GET || plan_of(play->plan, op)->early)
        return UNKNOWN;
    int64_t left = number_of(play, op->operands[0]);
    int64_t right = number_of(play, op->operands[1]);
    if (left == UNKNOWN || right == UNKNOWN)
        return UNKNOWN;
    return op->code == OP_SUB ? left - right : left == right;
}

static void play_simple(Play *play, const Op *op) {
    Known *own = known_of(play, op);
    require(play, op,
            !op_touches_tensor_memory(play->plan, op) ||
                play->products_ended == play->products_started,
            "touches tensor memory while a product is in flight");
    switch (op->code) {
    case OP_BUFFER:
        own->slots = SCRATCH_ARRAY(play->plan->job, Slot, MOST_STAGES);
        break;
    case OP_NEXT_SLOT:
        own->number =
            (number_of(play, op->operands[1]) + 1) % buffer_of(op->operands[0])->ring->stages;
        break;
    case OP_WAIT:
        take_slot(play, op);
        break;
    case OP_ARRIVE:
        release_slot(play, op);
        break;
    case OP_TENSOR_COPY:
    case OP_COPY_START:
        fill(play, op, op->operands[2], play->groups_committed + 1);
        break;
    case OP_SLOT_WRITE:
        fill(play, op, NULL, 0);
        break;
    case OP_SLOT_READ:
        read_slot(play, op);
        break;
    case OP_COPY_COMMIT:
        play->groups_committed++;
        break;
    case OP_COPY_WAIT:
        play->groups_landed = all_but(play->groups_committed, op->immediate, play->groups_landed);
        break;
    case OP_PRODUCT_START:
        start_product(play, op);
        break;
    case OP_PASS_TURN:
        require(play, op, play->role.has_turn, "passes a turn that it does not have");
        play->role.has_turn = false;
        break;
    case OP_PRODUCT_WAIT:
        play->products_ended = all_but(play->products_started, op->immediate, play->products_ended);
        break;
    case OP_SUMS_ARRIVE:
        if (op->immediate)
            play->products_ended = play->products_started;
        break;
    case OP_BARRIER:
        play->barrier_time = play->time;
        play->groups_visible = play->groups_landed;
        play->products_ended_for_all = play->products_ended;
        break;
    case OP_VARIABLE:
        *own = (Known){number_of(play, op->operands[0])};
        break;
    case OP_GET:
    case OP_SET:
        touch_variable(play, op);
        break;
    default:
        own->number = compute(play, op);
    }
}

static void forget(const Play *play, const Value *values, uint32_t count) {
    for (uint32_t index = 0; index < count; index++)
        known_of(play, values[index])->number = UNKNOWN;
}

static bool play_region(Play *play, const Region *region);

static bool is_priming(const Op *loop) {
    return loop->code == OP_LOOP && !loop->regions->argument_count && (loop->flags & FLAG_ROLLED) &&
           loop->regions->first->code == OP_COPY_WAIT;
}

/* Returns false if it has left the loop. */
static bool play_if(Play *play, const Op *op) {
    int64_t condition = number_of(play, op->operands[0]);
    const Op *loop = op->parent->owner;
    bool ends_priming = loop && is_priming(loop) && op->regions->first->code == OP_BREAK;
    bool tests_pending =
        play->plan->roles && op->operands[0]->code == OP_GET && condition != UNKNOWN;
    if (ends_priming || tests_pending)
        return play_region(play, &op->regions[condition && condition != UNKNOWN ? 0 : 1]);
    for (unsigned index = 0; index < 2; index++) {
        RoleSlots before = play->role;
        play_region(play, &op->regions[index]);
        /* A side that leaves has released its slot for that exit alone. */
        if (op->regions[index].last->code != OP_YIELD)
            play->role = before;
    }
    return true;
}

static void play_loop(Play *play, const Op *op) {
    const LoopPlan *loop = plan_of(play->plan, op)->loop;
    int iterations = loop && loop->inner_ring ? 2 : 1;
    if (is_priming(op) || (loop && loop->ring))
        iterations = PLAYED_ITERATIONS;
    forget(play, op->regions->arguments, op->regions->argument_count);
    bool goes_on = true;
    while (iterations-- && (goes_on || !is_priming(op)))
        goes_on = play_region(play, op->regions);
    require(play, op, !goes_on || !is_priming(op), "never finishes priming its ring");
}

static void play_roles(Play *play, const Op *op) {
    for (unsigned role = 0; role < op_region_count(op); role++) {
        play->role = (RoleSlots){0};
        play_region(play, &op->regions[role]);
        int held = 0;
        for (int slot = 0; slot < MOST_STAGES; slot++)
            held += play->role.is_held[slot];
        require(play, op, held == 0, "ends with a slot that a role has not released");
    }
}

static bool play_region(Play *play, const Region *region) {
    FOR_EACH_OP(op, region) {
        play->time++;
        if (op->code == OP_BREAK || (op->code == OP_IF && !play_if(play, op)))
            return false;
        if (op_is_loop(op))
            play_loop(play, op);
        else if (op->code == OP_ROLES)
            play_roles(play, op);
        else if (!op_has(op, TRAIT_REGION))
            play_simple(play, op);
        forget(play, op->results, op->result_count);
    }
    return true;
}

/* Two buffers of one ring share its bytes, slot by slot. */
static bool overlap(const Buffer *left, const Buffer *right) {
    ByteRange first = buffer_bytes(left);
    ByteRange second = buffer_bytes(right);
    /* The loops of a kernel with roles, and the loads of one, may take turns in the ring. */
    bool take_turns = left->ring != right->ring || left->slot_number != right->slot_number;
    if (left->ring && right->ring && left->ring->scope == SCOPE_OF_KERNEL && take_turns)
        return false;
    if (left->ring && left->ring == right->ring) {
        first.end = first.start + left->layout->size_bytes;
        second.end = second.start + right->layout->size_bytes;
    }
    return first.start < second.end && second.start < first.end;
}

/* A buffer takes its bytes from when it is first filled. */
static void check_placement(const Play *play) {
    const Plan *plan = play->plan;
    OpList alive = {0};
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op->code != OP_COPY_START && op->code != OP_SLOT_WRITE)
            continue;
        Op *filled = op->operands[0];
        uint32_t kept = 0;
        for (uint32_t index = 0; index < alive.count; index++) {
            Op *other = alive.items[index];
            if (other == filled || plan_of(plan, other)->last_use < position)
                continue;
            require(play, op, !overlap(buffer_of(filled), buffer_of(other)),
                    "fills a buffer that overlaps a live one");
            alive.items[kept++] = other;
        }
        alive.count = kept;
        SCRATCH_PUSH(plan->job, alive, filled);
        require(play, op, buffer_bytes(buffer_of(filled)).end <= plan->shared_budget_bytes,
                "fills a buffer past the end of shared memory");
    }
}

void schedule_verify(const Plan *plan, const char *pass) {
    const Region *body = &plan->function->body;
    Play play = {plan, pass, SCRATCH_ARRAY(plan->job, Known, plan->function->value_count)};
    forget(&play, body->arguments, body->argument_count);
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op->code == OP_SLOT_READ)
            known_of(&play, op->operands[0])->has_reader = true;
    }
    check_placement(&play);
    play_region(&play, body);
    require(&play, body->last, play.products_ended == play.products_started,
            "leaves a product in flight");
}
