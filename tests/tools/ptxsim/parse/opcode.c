/* Matches an opcode, such as `cvt.rn.f16.f32`, against the instruction set and decodes it. */
#include "tests/tools/ptxsim/parse/parser.h"

#include <stdlib.h>

enum { MAX_WORDS = 16 };

static const Form *const TABLES[] = {
    INTEGER_FORMS,    BIT_FORMS,       FLOAT_FORMS,   CONVERT_FORMS,       MOVE_FORMS,
    ACCESS_FORMS,     COPY_FORMS,      CONTROL_FORMS, BARRIER_FORMS,       WARP_FORMS,
    MATRIX_FORMS,     WMMA_FORMS,      WGMMA_FORMS,   MBARRIER_FORMS,      BULK_FORMS,
    TENSOR_FORMS,     MAP_PROXY_FORMS, CLUSTER_FORMS, REGISTER_POOL_FORMS, TCGEN05_FORMS,
    TCGEN05_MMA_FORMS};

#define X(name) #name,
static const char *const MODIFIER_NAMES[] = {MODIFIERS(X)};
#undef X
_Static_assert(MODIFIER_COUNT <= 64, "Opcode.modifiers has a bit for each");

typedef struct {
    const char *name;
    int value;
} Meaning;

static const Meaning ROUNDINGS[] = {{"rn", ROUND_NEAREST}, {"rz", ROUND_ZERO},  {"rm", ROUND_DOWN},
                                    {"rp", ROUND_UP},      {"rna", ROUND_AWAY}, {NULL}};
static const Meaning INTEGER_ROUNDINGS[] = {
    {"rni", ROUND_NEAREST}, {"rzi", ROUND_ZERO}, {"rmi", ROUND_DOWN}, {"rpi", ROUND_UP}, {NULL}};
static const Meaning VECTORS[] = {{"v2", 2}, {"v4", 4}, {"v8", 8}, {NULL}};
static const Meaning SPACES[] = {{"global", SPACE_GLOBAL},
                                 {"shared", SPACE_SHARED},
                                 {"shared::cta", SPACE_SHARED},
                                 {"local", SPACE_LOCAL},
                                 {"const", SPACE_CONST},
                                 {"param", SPACE_PARAM},
                                 {"param::entry", SPACE_PARAM},
                                 {"param::func", SPACE_PARAM},
                                 {"shared::cluster", SPACE_SHARED},
                                 {NULL}};
static const Meaning COMPARISONS[] = {
    {"eq", IS_EQUAL},
    {"ne", IS_LESS | IS_GREATER},
    {"lt", IS_LESS},
    {"le", IS_LESS | IS_EQUAL},
    {"gt", IS_GREATER},
    {"ge", IS_GREATER | IS_EQUAL},
    {"lo", IS_LESS},
    {"ls", IS_LESS | IS_EQUAL},
    {"hi", IS_GREATER},
    {"hs", IS_GREATER | IS_EQUAL},
    {"equ", IS_UNORDERED | IS_EQUAL},
    {"neu", IS_UNORDERED | IS_LESS | IS_GREATER},
    {"ltu", IS_UNORDERED | IS_LESS},
    {"leu", IS_UNORDERED | IS_LESS | IS_EQUAL},
    {"gtu", IS_UNORDERED | IS_GREATER},
    {"geu", IS_UNORDERED | IS_GREATER | IS_EQUAL},
    {"num", IS_LESS | IS_EQUAL | IS_GREATER},
    {"nan", IS_UNORDERED},
    {NULL},
};

/* Gives -1 for a word that the table lacks. */
static int meaning_of(const Meaning *table, Token word) {
    for (; table->name; table++)
        if (token_is(word, table->name))
            return table->value;
    return -1;
}

static unsigned split(Token text, char separator, Token *pieces, unsigned capacity) {
    unsigned count = 0;
    const char *end = text.text + text.length;
    for (const char *at = text.text; at <= end && count < capacity; count++) {
        const char *stop = memchr(at, separator, (size_t)(end - at));
        stop = stop ? stop : end;
        pieces[count] = (Token){TOKEN_WORD, at, (uint32_t)(stop - at)};
        at = stop + 1;
    }
    return count;
}

/* An alternative that ends in `*` takes any word that starts with it. */
static bool offers(Token choices, Token word) {
    Token alternatives[32];
    choices.length -= choices.text[choices.length - 1] == '?';
    unsigned count = split(choices, '|', alternatives, LENGTH_OF(alternatives));
    for (unsigned i = 0; i < count; i++) {
        bool open = alternatives[i].text[alternatives[i].length - 1] == '*';
        uint32_t length = alternatives[i].length - open;
        if ((open ? word.length > length : word.length == length) &&
            !memcmp(alternatives[i].text, word.text, length))
            return true;
    }
    return false;
}

static bool matches(const char *pattern, const Token *words, unsigned word_count) {
    if (!offers((Token){TOKEN_WORD, pattern, (uint32_t)strcspn(pattern, " ")}, words[0]))
        return false;
    Token parts[MAX_WORDS];
    Token whole = {TOKEN_WORD, pattern, (uint32_t)strlen(pattern)};
    unsigned part_count = split(whole, ' ', parts, MAX_WORDS);
    bool used[MAX_WORDS] = {true};
    for (unsigned i = 1; i < word_count; i++) {
        unsigned part = 1;
        while (part < part_count && (used[part] || !offers(parts[part], words[i])))
            part++;
        if (part == part_count)
            return false;
        used[part] = true;
    }
    for (unsigned part = 1; part < part_count; part++)
        if (!used[part] && parts[part].text[parts[part].length - 1] != '?')
            return false;
    return true;
}

static const Form *find_form(const Token *words, unsigned count) {
    for (size_t table = 0; table < LENGTH_OF(TABLES); table++)
        for (const Form *form = TABLES[table]; form->pattern; form++)
            if (matches(form->pattern, words, count))
                return form;
    return NULL;
}

/* Reads a word such as m16n8k16. */
static void note_shape(Opcode *op, const char *text) {
    char *end = NULL;
    op->m = (uint16_t)strtoul(text + 1, &end, 10);
    if (*end == 'n')
        op->n = (uint16_t)strtoul(end + 1, &end, 10);
    if (*end == 'k')
        op->k = (uint16_t)strtoul(end + 1, &end, 10);
}

static void note_type(Opcode *op, const Type *type) {
    unsigned index = 0;
    while (index + 1 < LENGTH_OF(op->types) && op->types[index])
        index++;
    op->types[index] = type;
    op->source_type = type;
    op->bits = op->types[0]->bits;
    op->mask = low_bits(op->bits);
    op->is_signed = op->types[0]->kind == 's';
}

static void note_word(Opcode *op, Token word) {
    for (unsigned i = 0; i < MODIFIER_COUNT; i++)
        if (token_is(word, MODIFIER_NAMES[i]))
            op->modifiers |= UINT64_C(1) << i;
    const Type *type = type_find(word.text, word.length);
    if (type)
        note_type(op, type);
    if (meaning_of(ROUNDINGS, word) >= 0)
        op->rounding = meaning_of(ROUNDINGS, word);
    if (meaning_of(INTEGER_ROUNDINGS, word) >= 0) {
        op->rounding = meaning_of(INTEGER_ROUNDINGS, word);
        op->rounds_to_integer = true;
    }
    if (meaning_of(VECTORS, word) >= 0)
        op->vector = (uint8_t)meaning_of(VECTORS, word);
    if (meaning_of(SPACES, word) >= 0)
        op->space = meaning_of(SPACES, word);
    if (meaning_of(COMPARISONS, word) >= 0)
        op->comparison = (uint8_t)meaning_of(COMPARISONS, word);
    if (word.text[0] == 'm' && word.text[1] >= '0' && word.text[1] <= '9')
        note_shape(op, word.text);
}

/* A launch keeps track only of what its module can do. */
static void note_features(SimModule *module, const Opcode *op) {
    module->uses_wgmma |= mentions(op, "wgmma");
    module->uses_copies |= mentions(op, "cp.async") && !mentions(op, "bulk");
    module->uses_bulk_copies |= mentions(op, "bulk") || mentions(op, "tensormap");
    module->uses_mbarriers |= mentions(op, "mbarrier");
    module->uses_cluster_barrier |= mentions(op, "barrier.cluster");
    module->uses_register_pool |= mentions(op, "setmaxnreg");
    module->uses_tensor_memory |= mentions(op, "tcgen05");
}

const Opcode *opcode_decode(Parser *parser, Token word) {
    const Symbol *known = symbol_in_scope(parser, SCOPE_OPCODES, word.text, word.length);
    if (known)
        return known->opcode;

    Opcode *op = pool_take(&parser->module->pool, 1, sizeof *op);
    op->text = pool_string(&parser->module->pool, word.text, word.length);
    op->vector = 1;
    Token words[MAX_WORDS];
    unsigned count = split((Token){TOKEN_WORD, op->text, word.length}, '.', words, MAX_WORDS);
    op->form = count < MAX_WORDS ? find_form(words, count) : NULL;
    if (!op->form) {
        parser->token.line = word.line;
        reject(parser, "unknown instruction '%.*s'", TOKEN_TEXT(word));
    }
    for (unsigned i = 1; i < count; i++)
        note_word(op, words[i]);
    op->reaches_cluster = mentions(op, "shared::cluster");
    op->block_count = mentions(op, "cta_group::2") ? 2 : mentions(op, "cta_group::1");
    /* No peer emits tcgen05's fences. They only add order, so they need no calibration. */
    op->needs_calibration = op->block_count || mentions(op, "block_scale") ||
                            (mentions(op, "tcgen05") && !mentions(op, "fence"));
    op->signals_mbarrier = mentions(op, "complete_tx::bytes") || mentions(op, "tcgen05");
    note_features(parser->module, op);
    symbol_add(parser, SCOPE_OPCODES, word, SYMBOL_OPCODE)->opcode = op;
    return op;
}
