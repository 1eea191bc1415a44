/* The ptxas stand-in. It only separates the files from the flags: the server judges the flags, and
 * any command line that is in doubt goes to the real program untouched. */
#include "client/standin/standin.h"

#include "client/cli/cli.h"

#include <sys/stat.h>

#define MAX_FLAGS 256
#define MAX_OPTIONS_FILE_BYTES (1 << 16)

typedef struct {
    const char *flags[MAX_FLAGS];
    Relay relay;
    Writer options_file;
} CommandLine;

/* The value of `-x V`, `-x=V` or their long forms at words[*at], which moves past it; or null. */
static const char *value_of(char **words, size_t *at, const char *short_name,
                            const char *long_name) {
    const char *word = words[*at];
    Span name = {word, strcspn(word, "=")};
    if (!span_is(name, short_name) && !span_is(name, long_name))
        return NULL;
    if (word[name.size])
        return word + name.size + 1;
    return words[*at + 1] ? words[++*at] : NULL;
}

static bool is_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

/* With these, the cubin records its input's and output's names, which a server never sees. */
static bool records_file_names(Span flag) {
    return span_is(flag, "-g") || span_is(flag, "--device-debug") ||
           span_is(flag, "-astoolspatch") || span_is(flag, "--compile-as-tools-patch");
}

static bool add_words(CommandLine *line, char **words);

/* Takes one file of bare words. Quoting is left to the real program's own rules. */
static bool add_options_file(CommandLine *line, const char *path) {
    Writer *text = &line->options_file;
    if (text->data || strchr(path, ',') || !is_file(path) ||
        !file_read(path, MAX_OPTIONS_FILE_BYTES, text))
        return false;
    writer_append(text, "", 1);
    if (text->failed || strcspn(text->data, "\"'\\") != text->size - 1)
        return false;
    char *words[MAX_FLAGS + 1];
    char *rest = text->data;
    for (size_t count = 0; count <= MAX_FLAGS; count++) {
        words[count] = strtok_r(count ? NULL : text->data, " \t\r\n", &rest);
        if (!words[count])
            return add_words(line, words);
    }
    return false;
}

static bool add_words(CommandLine *line, char **words) {
    Relay *relay = &line->relay;
    for (size_t at = 0; words[at]; at++) {
        const char *value;
        if ((value = value_of(words, &at, "-o", "--output-file"))) {
            if (relay->output || !*value || *value == '-')
                return false;
            relay->output = value;
        } else if ((value = value_of(words, &at, "-optf", "--options-file"))) {
            if (!add_options_file(line, value))
                return false;
        } else if (words[at][0] != '-' && is_file(words[at])) {
            if (relay->input)
                return false;
            relay->input = words[at];
        } else if (relay->flag_count < MAX_FLAGS && !records_file_names(span_of(words[at]))) {
            line->flags[relay->flag_count++] = words[at];
        } else {
            return false;
        }
    }
    return true;
}

int ptxas_main(int argc, char **argv) {
    (void)argc;
    Tool tool;
    if (!tool_wrapped("ptxas", &tool))
        return cli_error(EXIT_OTHER, "there is no real ptxas to stand in for: install the CUDA "
                                     "toolkit, or run `kiln shims DIR --ptxas PATH`");
    CommandLine line = {.relay = {"ptxas", &tool, line.flags, .input_alias = "/kiln/input.ptx"}};
    Relay *relay = &line.relay;
    Writer source = {0};
    int status = RELAY_LOCALLY;
    if (add_words(&line, argv + 1) && relay->input &&
        file_read(relay->input, PROTOCOL_MAX_REQUEST_BYTES, &source)) {
        relay->source = (Span){source.data, source.size};
        relay->output = relay->output ? relay->output : "elf.o";
        status = relay_run(relay);
    }
    if (status == RELAY_LOCALLY)
        status = relay->output ? locally_assemble(&tool, argv, relay->output)
                               : locally_exec(&tool, argv);
    writer_free(&source);
    writer_free(&line.options_file);
    return status;
}
