/* Says what a user changed between two requests: a flag, a toolchain, a source path. */
#include "server/query/differences.h"

#define HASH_DIGITS 12

static const char *or_empty(const char *text) {
    return text ? text : "";
}

static bool spans_equal(Span left, Span right) {
    return left.size == right.size && (left.size == 0 || !memcmp(left.data, right.data, left.size));
}

/* Takes a word, with the words after it that are no flags and so are its value. */
static Span take_flag(const char **rest) {
    const char *start = *rest;
    const char *next = strstr(start, " -");
    size_t size = next ? (size_t)(next - start) : strlen(start);
    *rest = start + size + (next != NULL);
    return (Span){start, size};
}

static bool has_flag(const char *options, Span flag) {
    while (*options) {
        if (spans_equal(take_flag(&options), flag))
            return true;
    }
    return false;
}

static void list_flags_missing_from(Writer *text, const char *verb, const char *options,
                                    const char *others) {
    bool is_first = true;
    while (*options) {
        Span flag = take_flag(&options);
        if (has_flag(others, flag))
            continue;
        if (is_first)
            writer_printf(text, "%s%s", text->size ? ", and " : "", verb);
        writer_printf(text, " %.*s", (int)flag.size, flag.data);
        is_first = false;
    }
}

static void describe_options(Writer *text, const Subject *wanted, const Subject *cached) {
    const char *ours = or_empty(wanted->facts->options);
    list_flags_missing_from(text, "adds", ours, cached->facts->options);
    list_flags_missing_from(text, "drops", cached->facts->options, ours);
    if (text->size == 0)
        writer_printf(text, "the same flags in another order or number");
}

static void describe_input(Writer *text, const Subject *wanted, const Subject *cached) {
    Span ours = wanted->source_path;
    Span theirs = cached->source_path;
    if (ours.size && theirs.size && !spans_equal(ours, theirs))
        writer_printf(text, "the source path is %.*s, not %.*s; the output holds it",
                      (int)ours.size, ours.data, (int)theirs.size, theirs.data);
    else if (ours.size && theirs.size)
        writer_printf(text, "the code or its line numbers changed, in %.*s", (int)ours.size,
                      ours.data);
    else if (ours.size || theirs.size)
        writer_printf(text,
                      "source locations are part of only one of them; the code may differ too");
    else
        writer_printf(text, "the code changed");
}

static void name_toolchain(Writer *text, const Subject *subject) {
    const char *identity = or_empty(subject->facts->toolchain);
    if (!*identity)
        writer_printf(text, "no assembler");
    else if (subject->assembler.size)
        writer_printf(text, "%.*s", (int)subject->assembler.size, subject->assembler.data);
    else
        writer_printf(text, "the assembler whose hash starts with %.*s", HASH_DIGITS, identity);
}

static void describe_toolchain(Writer *text, const Subject *wanted, const Subject *cached) {
    bool is_rebuild = wanted->assembler.size && spans_equal(wanted->assembler, cached->assembler);
    if (is_rebuild)
        writer_printf(text, "another build of ");
    name_toolchain(text, wanted);
    if (is_rebuild)
        return;
    writer_printf(text, ", not ");
    name_toolchain(text, cached);
}

/* The field ends with Kiln's version. */
static const char *version_in(const char *compiler) {
    const char *space = strrchr(compiler, ' ');
    return space ? space + 1 : compiler;
}

static void describe_compiler(Writer *text, const Subject *wanted, const Subject *cached) {
    const char *ours = version_in(or_empty(wanted->facts->compiler));
    const char *theirs = version_in(cached->facts->compiler);
    if (strcmp(ours, theirs) == 0)
        writer_printf(text, "another build of Kiln %s", ours);
    else
        writer_printf(text, "Kiln %s, not %s", *ours ? ours : "unused",
                      *theirs ? theirs : "unused");
}

typedef struct {
    const char *name;
    const char *wanted;
    const char *cached;
} Field;

static void describe(Writer *text, Field field, const Subject *wanted, const Subject *cached) {
    if (!cached)
        writer_printf(text, "no entry has this input or its first kernel");
    else if (strcmp(field.name, "input") == 0)
        describe_input(text, wanted, cached);
    else if (strcmp(field.name, "options") == 0)
        describe_options(text, wanted, cached);
    else if (strcmp(field.name, "toolchain") == 0)
        describe_toolchain(text, wanted, cached);
    else if (strcmp(field.name, "compiler") == 0)
        describe_compiler(text, wanted, cached);
    else
        writer_printf(text, "%s, not %s", *field.wanted ? field.wanted : "none",
                      *field.cached ? field.cached : "none");
}

static void put_difference(Writer *result, Field field, const Subject *wanted,
                           const Subject *cached) {
    if (cached && strcmp(field.wanted, field.cached) == 0)
        return;
    Writer text = {0};
    describe(&text, field, wanted, cached);
    put_map(result, NULL);
    put_text(result, "field", field.name);
    put_text(result, "wanted", field.wanted);
    put_text(result, "cached", field.cached);
    put_span(result, "text", (Span){text.data, text.size});
    put_end(result);
    result->failed |= text.failed;
    writer_free(&text);
}

void differences_put(Writer *result, const Subject *wanted, const Subject *cached) {
    char inputs[2][CACHE_KEY_HEX_BYTES];
    cache_key_to_hex(&wanted->facts->input, inputs[0]);
    if (cached)
        cache_key_to_hex(&cached->facts->input, inputs[1]);
    put_difference(result, (Field){"input", inputs[0], cached ? inputs[1] : NULL}, wanted, cached);
    if (!cached)
        return;
#define X(member)                                                                      \
    put_difference(result,                                                             \
                   (Field){query_field_name(#member), or_empty(wanted->facts->member), \
                           cached->facts->member},                                     \
                   wanted, cached);
    CACHE_KEY_FIELDS(X)
#undef X
}
