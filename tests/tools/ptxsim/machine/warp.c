/* Runs a warp until all its lanes wait, rest or have exited.
 *
 * The lanes with the lowest program counter go first, so lanes that part at a branch meet again
 * where their paths join. */
#include "tests/tools/ptxsim/machine/forms.h"
#include "tests/tools/ptxsim/machine/tensor_memory.h"

void divert(Warp *warp, LaneMask lanes, uint32_t pc) {
    EACH_LANE(lane, lanes)
        warp->pc[lane] = pc;
    warp->diverted |= lanes;
}

LaneMask member_mask(Warp *warp, Register members, unsigned lane) {
    LaneMask mask = (LaneMask)need(warp, members, lane, "a member mask");
    if (!((mask >> lane) & 1))
        fail(warp, lane, SIM_FAULT_KERNEL, "the member mask 0x%08x omits this lane", mask);
    return mask;
}

/* Holds lanes at a warp-wide instruction until all its members have come. `members` is the
 * register with their mask, or NO_REGISTER for the whole warp. Gives the lanes that may now run it,
 * among them any that came earlier. */
LaneMask gather_lanes(Warp *warp, const Instruction *in, LaneMask lanes, Register members) {
    uint32_t pc = pc_of(warp, in);
    LaneMask here = lanes;
    EACH_LANE(lane, warp->gathering)
        here |= (LaneMask)(warp->pc[lane] == pc) << lane;
    LaneMask ready = here == warp->alive ? here : 0;
    if (members != NO_REGISTER) {
        EACH_LANE(lane, here) {
            LaneMask wanted = member_mask(warp, members, lane);
            ready |= (LaneMask) !(wanted & warp->alive & ~here) << lane;
        }
    }
    divert(warp, lanes & ~ready, pc);
    divert(warp, ready & ~lanes, pc + 1);
    warp->gathering = (warp->gathering | lanes) & ~ready;
    return ready;
}

/* As gather_lanes, for instructions that take operands from all 32 lanes. */
bool gather_warp(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (warp->alive != ALL_LANES)
        fail(warp, first_lane(lanes), SIM_FAULT_KERNEL,
             "the instruction needs a whole warp, but only lanes 0x%08x are alive", warp->alive);
    return gather_lanes(warp, in, lanes, NO_REGISTER);
}

static uint64_t spread_to_elements(const Instruction *in, Sources undefined) {
    uint64_t any = undefined.a | undefined.b | undefined.c | undefined.d;
    const Opcode *op = in->op;
    if (op->types[1] || op->types[0]->count == 1)
        return all_if(any);
    return (any & op->mask ? op->mask : 0) | (any >> op->bits & op->mask ? ~op->mask : 0);
}

static void spread_undefined(Warp *warp, const Instruction *in, LaneMask lanes) {
    Spread *spread = in->op->form->spread;
    EACH_LANE(lane, lanes) {
        Value s[4] = {0};
        for (unsigned i = 1; i < in->group_count; i++)
            s[i - 1] = get(warp, in->operands[i], lane);
        Sources values = {s[0].bits, s[1].bits, s[2].bits, s[3].bits};
        Sources undefined = {s[0].undefined, s[1].undefined, s[2].undefined, s[3].undefined};
        set_undefined(warp, in->operands[0], lane,
                      spread ? spread(in->op, values, undefined)
                             : spread_to_elements(in, undefined));
    }
}

/* Runs an instruction with one destination and up to four sources. */
void run_lanewise(Warp *warp, const Instruction *in, LaneMask lanes) {
    static const Lanes ZEROS;
    const uint64_t *sources[4] = {ZEROS.lane, ZEROS.lane, ZEROS.lane, ZEROS.lane};
    LaneMask undefined = 0;
    for (unsigned i = 1; i < in->group_count; i++) {
        sources[i - 1] = lanes_of(warp, in->operands[i]);
        undefined |= undefined_lanes(warp, in->operands[i]);
    }
    Register result = in->operands[0];
    if (undefined & lanes)
        spread_undefined(warp, in, undefined & lanes);
    warp->states[result].undefined &= ~(lanes & ~undefined);
    in->op->form->compute(in->op, warp->registers[result].lane, sources, lanes);
}

/* Gives the lanes whose guard holds. An undefined guard on arithmetic only spoils the result. */
static LaneMask apply_guard(Warp *warp, const Instruction *in, LaneMask lanes) {
    const uint64_t *guard = lanes_of(warp, in->guard);
    LaneMask holds = 0;
    for (unsigned lane = 0; lane < WARP_SIZE; lane++)
        holds |= (LaneMask)(guard[lane] & 1) << lane;
    LaneMask unknown = lanes & undefined_lanes(warp, in->guard);
    if (unknown && !in->op->form->compute)
        fail_undefined(warp, first_lane(unknown), in->guard, "a guard or branch condition");
    EACH_LANE(lane, unknown)
        for (unsigned i = 0; i < group_size(in, 0); i++)
            set_undefined(warp, in->operands[i], lane, UINT64_MAX);
    return lanes & ~unknown & (in->guard_negated ? ~holds : holds);
}

static void step(Warp *warp, const Instruction *in, LaneMask lanes) {
    Launch *launch = warp->launch;
    launch->current = in;
    if (launch->steps++ == launch->max_steps)
        fail(warp, first_lane(lanes), SIM_FAULT_TIMEOUT,
             "the step budget ran out: the kernel may never end, or needs a larger --max-steps");
    if (in->guard != NO_REGISTER)
        lanes = apply_guard(warp, in, lanes);
    if (!lanes)
        return;
    if (in->touches_multiply)
        watch_multiply_registers(warp, in);
    if (in->touches_loaded)
        watch_loaded_registers(warp, in);
    if (in->op->needs_calibration)
        note_opcode_form(warp, first_lane(lanes), in->op);
    in->op->form->run(warp, in, lanes);
    if (launch->counts && !(lanes & warp->suspended))
        counts_add(launch, in);
}

/* Runs the lanes that are furthest behind, until they part or catch up with others.
 * Gives the number of instructions, which is at most `limit`. */
static uint32_t run_group(Warp *warp, LaneMask runnable, uint32_t limit) {
    uint32_t pc = UINT32_MAX;
    EACH_LANE(lane, runnable)
        pc = warp->pc[lane] < pc ? warp->pc[lane] : pc;
    LaneMask lanes = 0;
    uint32_t next_group = UINT32_MAX;
    EACH_LANE(lane, runnable) {
        if (warp->pc[lane] == pc)
            lanes |= 1U << lane;
        else if (warp->pc[lane] < next_group)
            next_group = warp->pc[lane];
    }
    const Instruction *code = warp->launch->module->code.items;
    uint32_t first = pc;
    uint32_t end = next_group - first < limit ? next_group : first + limit;
    warp->diverted = 0;
    while (!warp->diverted && pc < end)
        step(warp, &code[pc++], lanes);
    EACH_LANE(lane, lanes & ~warp->diverted)
        warp->pc[lane] = pc;
    return pc - first;
}

/* Runs at most `turn` instructions, and says whether the warp could have gone on. */
bool run_warp(Warp *warp, uint32_t turn) {
    warp->resting = 0;
    for (;;) {
        LaneMask waiting = warp->gathering | warp->at_barrier | warp->suspended | warp->resting;
        LaneMask runnable = warp->alive & ~waiting;
        if (!runnable || !turn)
            return runnable;
        turn -= run_group(warp, runnable, turn);
    }
}
