/* Reads settings from the configuration file, the environment and flags, in that order. */
#include "server/config.h"

#include "protocol/user.h"
#include "protocol/value.h"
#include "server/lines.h"
#include "server/log.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>
#include <uv.h>

enum { MAX_WORKERS = 4096, ON_DEMAND_IDLE_MS = 30 * 60 * 1000 };

typedef enum { TypeText, TypeSwitch, TypeCount, TypeSize, TypeDuration, TypeList } Type;

typedef struct {
    size_t offset;
    const char *name;
    Type type;
    const char *initial;
    const char *argument;
    const char *help;
} Setting;

static const Setting settings[] = {
#define X(member, name, type, ...) {offsetof(Config, member), name, Type##type, __VA_ARGS__},
    SETTINGS(X)
#undef X
};

enum {
#define X(member, ...) INDEX_##member,
    SETTINGS(X)
#undef X
        SETTING_COUNT
};

/* One of the file, the environment and the flags. Its first item replaces a whole list. */
typedef struct {
    Config *config;
    bool given[SETTING_COUNT];
} Layer;

static const char out_of_memory[] = "out of memory";

static void *place_of(const Config *config, const Setting *setting) {
    return (char *)config + setting->offset;
}

static const Setting *find_setting(const char *name) {
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        if (strcmp(name, settings[i].name) == 0)
            return &settings[i];
    }
    return NULL;
}

static void clear_list(SettingList *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (SettingList){0};
}

static const char *add_item(SettingList *list, const char *value) {
    char **items = realloc(list->items, (list->count + 1) * sizeof *items);
    if (!items)
        return out_of_memory;
    list->items = items;
    items[list->count] = strdup(value);
    return items[list->count++] ? NULL : out_of_memory;
}

static const char *set_text(SettingText *text, const char *value) {
    free(*text);
    *text = *value ? strdup(value) : NULL;
    return *value && !*text ? out_of_memory : NULL;
}

static const char *set_switch(SettingSwitch *on, const char *value) {
    static const char *const words[][2] = {
        {"false", "true"}, {"0", "1"}, {"no", "yes"}, {"off", "on"}};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        *on = strcasecmp(value, words[i][true]) == 0;
        if (*on || strcasecmp(value, words[i][false]) == 0)
            return NULL;
    }
    return "write true or false";
}

static const char *set_count(SettingCount *count, const char *value) {
    char *end;
    *count = strtoull(value, &end, 10);
    return isdigit((unsigned char)*value) && !*end && *count <= INT_MAX ? NULL
                                                                        : "write a whole number";
}

/* The part of a value that is a path, going by the setting's argument in --help; else null. */
static const char *path_in(const Setting *setting, const char *value) {
    Span argument = span_of(setting->argument);
    if (span_is(argument, "ADDR") && strncmp(value, "unix:", strlen("unix:")) == 0)
        return value + strlen("unix:");
    bool is_path =
        span_is(argument, "FILE") || span_is(argument, "DIR") || span_is(argument, "PATH");
    return is_path ? value : NULL;
}

static const char *store(Layer *layer, const Setting *setting, const char *value) {
    void *place = place_of(layer->config, setting);
    bool first = !layer->given[setting - settings];
    layer->given[setting - settings] = true;
    switch (setting->type) {
    case TypeText:
        return set_text(place, value);
    case TypeSwitch:
        return set_switch(place, value);
    case TypeCount:
        return set_count(place, value);
    case TypeSize:
        return text_parse_size(value, place) ? NULL : "write a size such as 512M or 2G";
    case TypeDuration:
        return text_parse_duration(value, place) ? NULL : "write a time such as 500ms, 30s or 5m";
    case TypeList:
        if (first)
            clear_list(place);
        return add_item(place, value);
    }
    return NULL;
}

static bool guards_access(const Setting *setting) {
    return setting == &settings[INDEX_token_file] || setting == &settings[INDEX_tls_client_ca];
}

/* Returns null, or what is wrong. */
static const char *assign(Layer *layer, const Setting *setting, const char *value) {
    /* An unset shell variable must not open the server to everyone. */
    if (!*value && guards_access(setting))
        return "it is empty: name a file, or leave the setting out";
    const char *path = path_in(setting, value);
    if (!path || path[0] != '~')
        return store(layer, setting, value);
    char full_path[PATH_MAX];
    if (!user_expand_home(path, full_path))
        return "found no home folder for the ~: write the whole path";
    char expanded[sizeof "unix:" + PATH_MAX];
    snprintf(expanded, sizeof expanded, "%.*s%s", (int)(path - value), value, full_path);
    return store(layer, setting, expanded);
}

static bool complain(const char *prefix, const char *name, const char *problem) {
    if (problem)
        fprintf(stderr, "kilnd: %s%s: %s\n", prefix, name, problem);
    return !problem;
}

/* Null, or why a value in the file might mean something other than its letters. */
static const char *find_ambiguity(const Setting *setting, FileValue value) {
    if (value.quote != '\'' && path_in(setting, value.text) && strchr(value.text, '$'))
        return "variables are not expanded: write ~ or the whole path, or put single quotes "
               "around a path that really has a $";
    if (!value.quote && setting->type == TypeList && strchr(value.text, ','))
        return "write one line for each item, or put quotes around one that really has a comma";
    return NULL;
}

static const char *read_file_line(void *layer, const char *name, char *text) {
    const Setting *setting = find_setting(name);
    if (!setting)
        return "no such setting: write NAME = VALUE, with the name of a flag in kilnd --help";
    FileValue value;
    const char *wrong = value_take(&text, VALUE_REST_OF_LINE, &value);
    if (!wrong)
        wrong = find_ambiguity(setting, value);
    return wrong ? wrong : assign(layer, setting, value.text);
}

/* `named` is the file of --config, or null. */
static bool read_file(Config *config, const char *named) {
    char path[PATH_MAX];
    if (!named || !*named) {
        if (!user_config_file(path))
            return true;
    } else if (!user_expand_home(named, path)) {
        return complain("--", "config", "cannot make out the path: write it whole");
    }
    Problem problem;
    return lines_read(path, LINES_NAMED, read_file_line, &(Layer){config}, &problem) ||
           complain("", "configuration", problem.text);
}

static const char *assign_variable(Layer *layer, const Setting *setting, const char *value) {
    if (setting->type != TypeList)
        return assign(layer, setting, value);
    char *copy = strdup(value);
    const char *problem = copy ? NULL : out_of_memory;
    for (char *rest = copy; rest && !problem;)
        problem = assign(layer, setting, strsep(&rest, ","));
    free(copy);
    return problem;
}

static bool read_environment(Config *config) {
    Layer layer = {config};
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        char name[64];
        snprintf(name, sizeof name, "KILND_%s", settings[i].name);
        for (char *letter = name; *letter; letter++)
            *letter = *letter == '-' ? '_' : (char)toupper(*letter);
        const char *value = getenv(name);
        if (value && *value && !complain("", name, assign_variable(&layer, &settings[i], value)))
            return false;
    }
    return true;
}

static void print_help(void) {
    puts("usage: kilnd [FLAG]...\n\n"
         "Compiles GPU kernels for clients, and caches the results. Stays in the foreground.\n");
    for (const Setting *setting = settings; setting < settings + SETTING_COUNT; setting++) {
        int width = printf("  --%s %s", setting->name, setting->argument);
        printf("%*s%s", 28 - width, "", setting->help);
        if (setting->initial)
            printf(" (default: %s)", setting->initial);
        putchar('\n');
    }
    puts("  --config FILE             lines of NAME = VALUE (default: "
         "$XDG_CONFIG_HOME/kiln/kilnd.conf)\n"
         "  --check-config            check and print the settings, and exit\n"
         "  --serve-fd N              serve one inherited socket, with no cache on disk\n"
         "  --help, --version\n\n"
         "Each setting is also a variable, such as KILND_CACHE_SIZE. Flags override variables,\n"
         "which override the file. SIGHUP reloads tokens and certificates; SIGTERM drains.\n\n"
         "Examples:\n"
         "  kilnd --listen unix:/tmp/kiln.sock --cache-dir /var/cache/kiln --cache-size 20G\n"
         "  kilnd --listen tls:0.0.0.0:7450 --tls-cert cert.pem --tls-key key.pem "
         "--token-file tokens");
}

/* What getopt_long returns. Each setting follows, in order. */
enum {
    FLAG_HELP = 'h',
    FLAG_VERSION = UCHAR_MAX + 1,
    FLAG_CONFIG,
    FLAG_CHECK_CONFIG,
    FLAG_SERVE_FD,
    FLAG_FIRST_SETTING,
};

static const struct option flags[] = {
#define X(member, name, type, ...)                                                 \
    {name, Type##type == TypeSwitch ? optional_argument : required_argument, NULL, \
     FLAG_FIRST_SETTING + INDEX_##member},
    SETTINGS(X)
#undef X
        {"help", no_argument, NULL, FLAG_HELP},
    {"version", no_argument, NULL, FLAG_VERSION},
    {"config", required_argument, NULL, FLAG_CONFIG},
    {"check-config", no_argument, NULL, FLAG_CHECK_CONFIG},
    {"serve-fd", required_argument, NULL, FLAG_SERVE_FD},
    {0},
};

/* It stops at the first word that is no flag, prints nothing, and gives : for a missing value. */
static int next_flag(int argument_count, char **arguments) {
    return getopt_long(argument_count, arguments, "+:h", flags, NULL);
}

static ConfigResult refuse_flag(const char *word, const char *problem) {
    complain("", word, problem);
    return CONFIG_WRONG;
}

/* The flags that are no settings, and that decide which other layers are read. */
static ConfigResult read_commands(Config *config, int argument_count, char **arguments,
                                  const char **file) {
    static const char unknown[] = "no such flag: see kilnd --help";
    optind = 0;
    for (int flag, at = 1; (flag = next_flag(argument_count, arguments)) != -1; at = optind) {
        SettingCount descriptor;
        switch (flag) {
        case FLAG_HELP:
            print_help();
            return CONFIG_DONE;
        case FLAG_VERSION:
            puts("kilnd " KILN_VERSION);
            return CONFIG_DONE;
        case FLAG_CONFIG:
            *file = optarg;
            break;
        case FLAG_CHECK_CONFIG:
            config->check_only = true;
            break;
        case FLAG_SERVE_FD:
            if (!complain("--", "serve-fd", set_count(&descriptor, optarg)))
                return CONFIG_WRONG;
            config->serve_fd = (int)descriptor;
            break;
        case ':':
            return refuse_flag(arguments[at], "needs a value");
        case '?':
            return refuse_flag(arguments[at], unknown);
        default:
            break;
        }
    }
    return optind < argument_count ? refuse_flag(arguments[optind], unknown) : CONFIG_RUN;
}

static bool read_flags(Config *config, int argument_count, char **arguments) {
    Layer layer = {config};
    optind = 0;
    for (int flag; (flag = next_flag(argument_count, arguments)) != -1;) {
        if (flag < FLAG_FIRST_SETTING)
            continue;
        const Setting *setting = &settings[flag - FLAG_FIRST_SETTING];
        if (!complain("--", setting->name, assign(&layer, setting, optarg ? optarg : "true")))
            return false;
    }
    return true;
}

static bool read_defaults(Config *config) {
    Layer layer = {config};
    for (const Setting *setting = settings; setting < settings + SETTING_COUNT; setting++) {
        if (setting->initial &&
            !complain("--", setting->name, assign(&layer, setting, setting->initial)))
            return false;
    }
    return true;
}

static bool finish(Config *config) {
    bool is_private = config->serve_fd >= 0;
    char path[PATH_MAX];
    config->trusts_owner = is_private || config->on_demand;
    if (config->workers == 0)
        config->workers = uv_available_parallelism();
    if (config->on_demand && config->idle_exit_ms == 0)
        config->idle_exit_ms = ON_DEMAND_IDLE_MS;
    if (!config->cache_dir && !is_private && user_cache_path("kiln", path) &&
        !complain("--", "cache-dir", set_text(&config->cache_dir, path)))
        return false;
    if (config->workers > MAX_WORKERS)
        return complain("--", "workers", "may be at most 4096");
    const char *usual_level = is_private ? "error" : config->on_demand ? "warning" : "info";
    return complain("--", "log-level",
                    log_set_level(config->log_level ? config->log_level : usual_level)) &&
           complain("--", "log-format", log_set_format(config->log_format));
}

ConfigResult config_load(Config *config, int argument_count, char **arguments) {
    const char *file = NULL;
    *config = (Config){.serve_fd = -1};
    ConfigResult result = read_commands(config, argument_count, arguments, &file);
    if (result != CONFIG_RUN)
        return result;
    if (!read_defaults(config))
        return CONFIG_WRONG;
    /* A private server is the last resort of a build, so no stray setting may break it. */
    if (config->serve_fd < 0 && !(read_file(config, file) && read_environment(config)))
        return CONFIG_WRONG;
    bool is_right = read_flags(config, argument_count, arguments) && finish(config);
    return is_right ? CONFIG_RUN : CONFIG_WRONG;
}

/* The quote that the text needs to be read back as it is, or "". */
static const char *quote_for(const Setting *setting, char *text) {
    size_t size = strlen(text);
    bool is_plain = size > 0 && !strchr("\"'#; ", text[0]) && text[size - 1] != ' ' &&
                    !strstr(text, " #") && !strstr(text, " ;") &&
                    !find_ambiguity(setting, (FileValue){text});
    return is_plain ? "" : strchr(text, '\'') ? "\"" : "'";
}

/* A URL may hold a password. */
static void print_text(const Setting *setting, char *text) {
    const char *scheme = strstr(text, "://");
    const char *host = strrchr(text, '@');
    const char *quote = quote_for(setting, text);
    if (scheme && host > scheme)
        printf("%s = %.*s://***%s\n", setting->name, (int)(scheme - text), text, host);
    else
        printf("%s = %s%s%s\n", setting->name, quote, text, quote);
}

void config_print(const Config *config) {
    for (const Setting *setting = settings; setting < settings + SETTING_COUNT; setting++) {
        const void *place = place_of(config, setting);
        const SettingList *list = place;
        switch (setting->type) {
        case TypeText:
            if (*(const SettingText *)place)
                print_text(setting, *(const SettingText *)place);
            break;
        case TypeSwitch:
            printf("%s = %s\n", setting->name, *(const SettingSwitch *)place ? "true" : "false");
            break;
        case TypeCount:
        case TypeSize:
        case TypeDuration:
            printf("%s = %" PRIu64 "%s\n", setting->name, *(const uint64_t *)place,
                   setting->type == TypeDuration ? "ms" : "");
            break;
        case TypeList:
            for (size_t i = 0; i < list->count; i++)
                print_text(setting, list->items[i]);
            break;
        }
    }
}

void config_free(Config *config) {
    for (const Setting *setting = settings; setting < settings + SETTING_COUNT; setting++) {
        if (setting->type == TypeText)
            free(*(SettingText *)place_of(config, setting));
        else if (setting->type == TypeList)
            clear_list(place_of(config, setting));
    }
}
