/* Counts instructions, global sectors and shared bank conflicts, and prints them as JSON. */
#include "tests/tools/ptxsim/machine/machine.h"

#include <inttypes.h>

enum { SECTOR_BYTES = 32, BANK_COUNT = 32, BANK_BYTES = 4 };

typedef struct Count {
    uint64_t instructions;
    uint64_t global_sectors;
    uint64_t shared_wavefronts;
    uint64_t bank_conflicts;
    uint64_t tensor_copies;
} Count;

void counts_begin(Launch *launch) {
    launch->counts = pool_take(&launch->pool, launch->module->code.count, sizeof(Count));
}

/* Adds a value to a small set, and says whether it is new. */
static bool insert(uint64_t *set, unsigned *count, uint64_t value) {
    for (unsigned i = *count; i-- > 0;)
        if (set[i] == value)
            return false;
    set[(*count)++] = value;
    return true;
}

static unsigned count_sectors(const Traffic *traffic) {
    uint64_t sectors[WARP_SIZE];
    unsigned count = 0;
    EACH_LANE(lane, traffic->lanes)
        insert(sectors, &count, traffic->addresses[lane] / SECTOR_BYTES);
    return count;
}

/* Lanes that want one word share a pass; those that want different words of one bank cannot. Wide
 * accesses are aligned, so their first banks tell the whole story. */
static unsigned count_passes(const Traffic *traffic, LaneMask lanes) {
    uint64_t words[WARP_SIZE];
    unsigned word_count = 0;
    unsigned depth[BANK_COUNT] = {0};
    unsigned deepest = 0;
    EACH_LANE(lane, lanes) {
        uint64_t word = traffic->addresses[lane] / BANK_BYTES;
        if (insert(words, &word_count, word) && ++depth[word % BANK_COUNT] > deepest)
            deepest = depth[word % BANK_COUNT];
    }
    return deepest;
}

/* The banks serve 128 bytes at once: a warp of words, half a warp of pairs, a quarter of quads. */
static void count_banks(const Traffic *traffic, Count *count) {
    unsigned width = traffic->size > BANK_BYTES ? BANK_COUNT * BANK_BYTES / traffic->size : 32;
    for (unsigned first = 0; first < WARP_SIZE; first += width) {
        unsigned passes = count_passes(traffic, traffic->lanes & (low_bits(width) << first));
        count->shared_wavefronts += passes;
        count->bank_conflicts += passes ? passes - 1 : 0;
    }
}

void counts_add(Launch *launch, const Instruction *in) {
    Count *count = &launch->counts[in - launch->module->code.items];
    count->instructions++;
    count->global_sectors += count_sectors(&launch->global_traffic);
    if (launch->shared_traffic.lanes)
        count_banks(&launch->shared_traffic, count);
    forget_traffic(launch);
}

/* A bulk copy goes through no warp's load and store unit, so it takes no wavefronts. */
void counts_add_bulk_copy(Launch *launch, uint64_t sectors, bool is_tensor) {
    if (!launch->counts)
        return;
    Count *count = &launch->counts[launch->current - launch->module->code.items];
    count->global_sectors += sectors;
    count->tensor_copies += is_tensor;
    forget_traffic(launch);
}

void forget_traffic(Launch *launch) {
    launch->global_traffic.lanes = 0;
    launch->shared_traffic.lanes = 0;
}

static void print_sum(const Launch *launch, FILE *file, uint32_t first_pc, uint32_t end_pc) {
    Count sum = {0};
    for (const Count *count = launch->counts + first_pc; count < launch->counts + end_pc; count++) {
        sum.instructions += count->instructions;
        sum.global_sectors += count->global_sectors;
        sum.shared_wavefronts += count->shared_wavefronts;
        sum.bank_conflicts += count->bank_conflicts;
        sum.tensor_copies += count->tensor_copies;
    }
    fprintf(file,
            "\"instructions\": %" PRIu64 ", \"global_sectors\": %" PRIu64
            ", \"shared_wavefronts\": %" PRIu64 ", \"bank_conflicts\": %" PRIu64
            ", \"tensor_copies\": %" PRIu64,
            sum.instructions, sum.global_sectors, sum.shared_wavefronts, sum.bank_conflicts,
            sum.tensor_copies);
}

/* A loop runs from the target of a backward branch to the branch. */
static void print_loops(const Launch *launch, FILE *file) {
    const Instruction *code = launch->module->code.items;
    const char *separator = "";
    for (uint32_t pc = 0; pc < launch->module->code.count; pc++) {
        const char *operands = code[pc].op->form->operands;
        if (!operands || *operands != 'l' || code[pc].target > pc)
            continue;
        fprintf(file, "%s\n  {\"first_line\": %u, \"last_line\": %u, ", separator,
                code[code[pc].target].line, code[pc].line);
        print_sum(launch, file, code[pc].target, pc + 1);
        fputs("}", file);
        separator = ",";
    }
}

static void print_accesses(const Launch *launch, FILE *file) {
    const Instruction *code = launch->module->code.items;
    const char *separator = "";
    for (uint32_t pc = 0; pc < launch->module->code.count; pc++) {
        if (!launch->counts[pc].global_sectors && !launch->counts[pc].shared_wavefronts)
            continue;
        fprintf(file, "%s\n  {\"line\": %u, \"opcode\": \"%s\", ", separator, code[pc].line,
                code[pc].op->text);
        print_sum(launch, file, pc, pc + 1);
        fputs("}", file);
        separator = ",";
    }
}

void counts_print(const Launch *launch, FILE *file) {
    fputs("{", file);
    print_sum(launch, file, 0, launch->module->code.count);
    fputs(",\n \"loops\": [", file);
    print_loops(launch, file);
    fputs("],\n \"accesses\": [", file);
    print_accesses(launch, file);
    fputs("],\n \"forms\": [", file);
    for (uint32_t i = 0; i < launch->forms.count; i++)
        fprintf(file, "%s\n  \"%s\"", i ? "," : "", launch->forms.items[i]);
    fputs("]}\n", file);
}
