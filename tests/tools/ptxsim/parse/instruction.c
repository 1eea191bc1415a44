/* Parses an instruction's guard and operands. */
#include "tests/tools/ptxsim/parse/parser.h"

#include <ctype.h>

enum { MAX_VECTOR = 256 };

static const Symbol *find_variable(Parser *parser, Token name) {
    const Symbol *symbol = symbol_find(parser, parser->scope, name);
    if (!symbol || symbol->kind != SYMBOL_VARIABLE)
        reject(parser, "'%.*s' is not a declared register or variable", TOKEN_TEXT(name));
    return symbol;
}

static Register parse_register(Parser *parser) {
    Token name = expect_word(parser);
    Register found = register_find(parser, name);
    if (found == NO_REGISTER)
        reject(parser, "'%.*s' is not a declared register", TOKEN_TEXT(name));
    return found;
}

static Register parse_destination(Parser *parser) {
    Register found = parse_register(parser);
    if (found < SPECIAL_REGISTER_COUNT && found != REGISTER_SINK)
        reject(parser, "special registers are read-only");
    return found;
}

static Register parse_source(Parser *parser, const Type *type) {
    if (at_literal(parser))
        return constant_register(parser, literal_as(parse_literal(parser), type));
    Token name = expect_word(parser);
    Register found = register_find(parser, name);
    parser->module->uses_timers |= found >= REGISTER_CLOCK && found <= REGISTER_GLOBALTIMER;
    parser->module->uses_cluster_registers |=
        found >= REGISTER_CLUSTERID_X && found <= REGISTER_IS_EXPLICIT_CLUSTER;
    if (found != NO_REGISTER)
        return found;
    const Symbol *symbol = find_variable(parser, name);
    int64_t addend = parse_offset(parser);
    return address_register(parser, symbol, addend);
}

/* Reads what follows a `[`. */
static Register parse_address(Parser *parser, Instruction *in) {
    if (parser->token.kind == TOKEN_WORD && register_find(parser, parser->token) == NO_REGISTER) {
        Space home = find_variable(parser, parser->token)->variable->space;
        /* The parameters of calls live in local memory. */
        if (in->space == SPACE_GENERIC || (in->space == SPACE_PARAM && home == SPACE_LOCAL))
            in->space = home;
    }
    Register base = at_literal(parser) ? parse_source(parser, NULL) : NO_REGISTER;
    if (base == NO_REGISTER) {
        Token name = expect_word(parser);
        base = register_find(parser, name);
        if (base == NO_REGISTER)
            base = address_register(parser, find_variable(parser, name), 0);
    }
    in->offsets[in->group_count] = parse_offset(parser);
    return base;
}

/* Reads `x`, `{x, y, ...}` or `x|y`. */
static void parse_group(Parser *parser, const Instruction *in, char role) {
    uint32_t first = parser->operands.count;
    bool braced = accept(parser, "{");
    const Type *type = role == 'w' ? in->op->types[0] : in->op->source_type;
    do {
        Register item =
            tolower(role) == 'd' ? parse_destination(parser) : parse_source(parser, type);
        *APPEND(parser->operands) = item;
    } while (accept(parser, braced ? "," : "|"));
    if (braced)
        expect(parser, "}");
    uint32_t count = parser->operands.count - first;
    if (count > (islower(role) ? 1 : MAX_VECTOR))
        reject(parser, "%s: operand %d has too many elements", in->op->text, in->group_count + 1);
}

/* Reads `[address]`, or `[address, {coordinates}]`. */
static void parse_brackets(Parser *parser, Instruction *in, bool has_coordinates) {
    expect(parser, "[");
    in->bracketed |= (uint16_t)(1U << in->group_count);
    Register base = parse_address(parser, in);
    *APPEND(parser->operands) = base;
    if (has_coordinates) {
        expect(parser, ",");
        parse_group(parser, in, 'S');
    }
    expect(parser, "]");
}

static void parse_operands(Parser *parser, Instruction *in) {
    const char *role = in->op->form->operands;
    bool optional = false;
    for (; !token_is(parser->token, ";"); role++) {
        optional |= *role == '?';
        role += *role == '?';
        if (!*role)
            reject(parser, "%s has too many operands, or lacks its ';'", in->op->text);
        if (in->group_count)
            expect(parser, ",");
        in->negated |= (uint16_t)(accept(parser, "!") << in->group_count);
        if (*role == 'l') {
            Jump jump = {expect_word(parser), parser->scope, parser->module->code.count};
            *APPEND(parser->jumps) = jump;
        } else if (*role == 'a' || *role == 't' || (*role == 'm' && token_is(parser->token, "["))) {
            parse_brackets(parser, in, *role == 't');
        } else {
            parse_group(parser, in, *role);
        }
        in->start[++in->group_count] = (uint16_t)parser->operands.count;
    }
    if (*role && *role != '?' && !optional)
        reject(parser, "%s has too few operands", in->op->text);
}

static void parse_slots(Parser *parser, Slots *slots) {
    while (!accept(parser, ")")) {
        if (slots->count)
            expect(parser, ",");
        Slot slot = {0};
        if (!at_literal(parser) && register_find(parser, parser->token) == NO_REGISTER)
            slot.size_bytes = find_variable(parser, parser->token)->size;
        slot.holder = parse_source(parser, NULL);
        *APPEND(*slots) = slot;
    }
}

static void parse_call(Parser *parser, Instruction *in) {
    in->call = pool_take(&parser->module->pool, 1, sizeof *in->call);
    *APPEND(parser->module->calls) = in->call;
    if (accept(parser, "(")) {
        parse_slots(parser, &in->call->results);
        expect(parser, ",");
    }
    Token name = expect_word(parser);
    const Symbol *symbol = symbol_find(parser, parser->scope, name);
    if (!symbol || symbol->kind != SYMBOL_FUNCTION || symbol->function->is_kernel)
        reject(parser, "'%.*s' is not a declared .func", TOKEN_TEXT(name));
    in->call->callee = symbol->function;
    if (accept(parser, ",")) {
        expect(parser, "(");
        parse_slots(parser, &in->call->arguments);
    }
    if (in->call->arguments.count != symbol->function->arguments.count ||
        in->call->results.count != symbol->function->results.count)
        reject(parser, "the call does not match the declaration of '%.*s'", TOKEN_TEXT(name));
}

static Instruction begin_instruction(const Parser *parser, uint32_t line) {
    return (Instruction){.guard = NO_REGISTER,
                         .line = line,
                         .source_file = parser->source_file,
                         .source_line = parser->source_line,
                         .function = parser->function};
}

static void note_block_count(Parser *parser, const Opcode *op) {
    if (!op->block_count || !mentions(op, "tcgen05"))
        return;
    if (parser->function->block_count + op->block_count == 3)
        reject(parser, "all tcgen05 instructions of a kernel must have the same .cta_group");
    parser->function->block_count = op->block_count;
}

void parse_instruction(Parser *parser, Token first) {
    Instruction in = begin_instruction(parser, first.line);
    if (token_is(first, "@")) {
        in.guard_negated = accept(parser, "!");
        in.guard = parse_register(parser);
        first = expect_word(parser);
    }
    in.op = opcode_decode(parser, first);
    in.space = in.op->space;
    note_block_count(parser, in.op);
    parser->operands.count = 0;
    if (in.op->form->operands)
        parse_operands(parser, &in);
    else
        parse_call(parser, &in);
    expect(parser, ";");
    in.operands = pool_take(&parser->module->pool, parser->operands.count, sizeof(Register));
    for (uint32_t i = 0; i < parser->operands.count; i++)
        in.operands[i] = parser->operands.items[i];
    *APPEND(parser->module->code) = in;
}

static Instruction *add_instruction(Parser *parser, const char *opcode) {
    Instruction in = begin_instruction(parser, parser->token.line);
    in.op = opcode_decode(parser, (Token){TOKEN_WORD, opcode, (uint32_t)strlen(opcode)});
    *APPEND(parser->module->code) = in;
    return &parser->module->code.items[parser->module->code.count - 1];
}

/* A table of labels becomes a run of branches, after one that jumps over them. */
void parse_branch_targets(Parser *parser) {
    uint32_t first = parser->module->code.count;
    add_instruction(parser, "bra");
    do {
        Jump jump = {expect_word(parser), parser->scope, parser->module->code.count};
        *APPEND(parser->jumps) = jump;
        add_instruction(parser, "bra");
    } while (accept(parser, ","));
    parser->module->code.items[first].target = parser->module->code.count;
}

void add_final_return(Parser *parser) {
    add_instruction(parser, "ret");
}
