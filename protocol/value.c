/* Takes the quotes and the comment off a value. */
#include "protocol/value.h"

#include <string.h>

#define SPACES " \t\r"

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

bool value_is_last(const char *rest) {
    rest += strspn(rest, SPACES);
    return *rest == '\0' || *rest == '#';
}

char *value_skip_mark(char *text) {
    static const char mark[] = "\xef\xbb\xbf";
    return starts_with(text, mark) ? text + strlen(mark) : text;
}

static char *end_of_bare(char *start, ValueExtent extent) {
    char *end = start + strcspn(start, SPACES);
    while (extent == VALUE_REST_OF_LINE && !value_is_last(end)) {
        end += strspn(end, SPACES);
        end += strcspn(end, SPACES);
    }
    return end;
}

const char *value_take(char **line, ValueExtent extent, FileValue *value) {
    char *start = *line + strspn(*line, SPACES);
    if (value_is_last(start))
        *start = '\0';
    if (starts_with(start, "\u201c") || starts_with(start, "\u2018"))
        return "write straight quotes, not curly ones";
    bool is_quoted = *start == '"' || *start == '\'';
    *value = is_quoted ? (FileValue){start + 1, *start} : (FileValue){start};
    char *end = is_quoted ? strchr(value->text, value->quote) : end_of_bare(start, extent);
    if (!end)
        return "a quote is never closed";
    *line = end + (*end != '\0');
    *end = '\0';
    if (!is_quoted && strstr(value->text, "\u00a0"))
        return "there is a no-break space, as web pages have: type an ordinary one";
    if (extent == VALUE_REST_OF_LINE && !value_is_last(*line))
        return "only a comment may follow the closing quote";
    return NULL;
}
