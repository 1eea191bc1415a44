/* Scanning PTX by tokens, so that comments and strings are never taken for directives. */
#include "server/assembler/ptx_text.h"

#include <ctype.h>

static const char *end_of(Span span) {
    return span.data + span.size;
}

static Span between(const char *start, const char *end) {
    return (Span){start, (size_t)(end - start)};
}

static const char *past(const char *start, const char *end, const char *mark) {
    const char *found = memmem(start, (size_t)(end - start), mark, strlen(mark));
    return found ? found + strlen(mark) : end;
}

static const char *skip_blanks(const char *cursor, const char *end) {
    while (cursor < end) {
        bool slash = *cursor == '/' && cursor + 1 < end;
        if (slash && cursor[1] == '/')
            cursor = past(cursor + 2, end, "\n");
        else if (slash && cursor[1] == '*')
            cursor = past(cursor + 2, end, "*/");
        else if (isspace((unsigned char)*cursor))
            cursor++;
        else
            break;
    }
    return cursor;
}

static bool is_word_letter(char letter) {
    return isalnum((unsigned char)letter) || letter == '_' || letter == '$' || letter == '%';
}

Span ptx_take_token(Span *rest) {
    const char *end = end_of(*rest);
    const char *start = skip_blanks(rest->data, end);
    const char *cursor = start < end ? start + 1 : end;
    if (start < end && *start == '"') {
        cursor = past(cursor, end, "\"");
    } else if (start < end && (*start == '.' || is_word_letter(*start))) {
        while (cursor < end && is_word_letter(*cursor))
            cursor++;
    }
    *rest = between(cursor, end);
    return between(start, cursor);
}

static bool take_if(Span *rest, const char *wanted) {
    Span after = *rest;
    bool found = span_is(ptx_take_token(&after), wanted);
    if (found)
        *rest = after;
    return found;
}

static bool skip_past(Span *rest, const char *wanted) {
    while (rest->size > 0) {
        if (span_is(ptx_take_token(rest), wanted))
            return true;
    }
    return false;
}

Span ptx_first_file(Span ptx) {
    if (!memmem(ptx.data, ptx.size, ".file", strlen(".file")) || !skip_past(&ptx, ".file"))
        return (Span){0};
    ptx_take_token(&ptx);
    Span path = ptx_take_token(&ptx);
    return path.size > 2 && path.data[0] == '"' ? (Span){path.data + 1, path.size - 2} : (Span){0};
}

uint32_t ptx_version(Span ptx) {
    if (!skip_past(&ptx, ".version"))
        return 0;
    Span major = ptx_take_token(&ptx);
    Span minor = ptx_take_token(&ptx);
    if (major.size != 1 || minor.size != 2 || !isdigit((unsigned char)major.data[0]) ||
        !isdigit((unsigned char)minor.data[1]))
        return 0;
    return (uint32_t)(major.data[0] - '0') * 10 + (uint32_t)(minor.data[1] - '0');
}

/* Whether a body comes before the end of the statement. */
static bool has_body(Span *rest) {
    while (rest->size > 0) {
        Span token = ptx_take_token(rest);
        if (span_is(token, ".pragma"))
            skip_past(rest, ";");
        else if (span_is(token, "{") || span_is(token, ";"))
            return span_is(token, "{");
    }
    return false;
}

bool ptx_next_kernel(Span *rest, Span *name) {
    while (skip_past(rest, ".entry")) {
        *name = ptx_take_token(rest);
        if (has_body(rest))
            return true;
    }
    return false;
}

/* Appends what lies between `*copied` and `from`, then `text` in place of all up to `to`. */
static void replace(Writer *writer, const char **copied, const char *from, const char *to,
                    const char *text) {
    writer_append(writer, *copied, (size_t)(from - *copied));
    writer_append(writer, text, strlen(text));
    *copied = to;
}

/* Stricter than the assembler, which has many ways to spell zero. */
static bool is_plainly_positive(Span number) {
    bool plain = number.size > 0 && number.size < 19 && number.data[0] != '0';
    for (size_t i = 0; plain && i < number.size; i++)
        plain = isdigit((unsigned char)number.data[i]);
    return plain;
}

void ptx_pin_file_times(Span ptx, Writer *pinned) {
    const char *copied = ptx.data;
    Span rest = ptx;
    while (skip_past(&rest, ".file")) {
        ptx_take_token(&rest);
        Span path = ptx_take_token(&rest);
        if (!take_if(&rest, ",")) {
            replace(pinned, &copied, end_of(path), end_of(path), ", 1");
            continue;
        }
        Span time = ptx_take_token(&rest);
        if (!is_plainly_positive(time))
            replace(pinned, &copied, time.data, end_of(time), "1");
    }
    replace(pinned, &copied, end_of(ptx), end_of(ptx), "");
}

static bool is_under(Span quoted_path, Span base) {
    return quoted_path.size > base.size + 2 && quoted_path.data[0] == '"' &&
           memcmp(quoted_path.data + 1, base.data, base.size) == 0 &&
           quoted_path.data[base.size + 1] == '/';
}

static bool take_unit_section(Span *rest) {
    return (take_if(rest, ".debug_info") || take_if(rest, ".debug_abbrev")) && take_if(rest, "{") &&
           skip_past(rest, "}");
}

static bool targets_debugger(Span *rest) {
    do {
        if (span_is(ptx_take_token(rest), "debug"))
            return true;
    } while (take_if(rest, ","));
    return false;
}

void ptx_relocate(Span ptx, Span base, bool for_debugger, Writer *relocated) {
    while (base.size > 0 && base.data[base.size - 1] == '/')
        base.size--;
    const char *copied = ptx.data;
    Span rest = ptx;
    while (rest.size > 0) {
        Span token = ptx_take_token(&rest);
        if (span_is(token, ".target")) {
            for_debugger = targets_debugger(&rest) || for_debugger;
        } else if (span_is(token, ".file")) {
            ptx_take_token(&rest);
            Span path = ptx_take_token(&rest);
            if (is_under(path, base))
                replace(relocated, &copied, path.data + 1, path.data + 1 + base.size, ".");
        } else if (span_is(token, ".section") && !for_debugger && take_unit_section(&rest)) {
            replace(relocated, &copied, token.data, rest.data, "");
        }
    }
    replace(relocated, &copied, end_of(ptx), end_of(ptx), "");
}
