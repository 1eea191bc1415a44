/* Reads settings from the configuration file, the environment and flags, in that order. */
#include "server/config.h"

#include "protocol/user.h"
#include "server/lines.h"
#include "server/log.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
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

#define SETTING_COUNT (sizeof settings / sizeof *settings)

/* One of the file, the environment and the flags. Its first item replaces a whole list. */
typedef struct {
    Config *config;
    bool given[SETTING_COUNT];
} Layer;

static const char out_of_memory[] = "out of memory";

static void *place_of(const Config *config, const Setting *setting) {
    return (char *)config + setting->offset;
}

static const Setting *find_setting(Span name) {
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        if (span_is(name, settings[i].name))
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
    *on = strcmp(value, "true") == 0 || strcmp(value, "1") == 0;
    return *on || strcmp(value, "false") == 0 || strcmp(value, "0") == 0 ? NULL
                                                                         : "write true or false";
}

static const char *set_count(SettingCount *count, const char *value) {
    char *end;
    *count = strtoull(value, &end, 10);
    return isdigit((unsigned char)*value) && !*end && *count <= INT_MAX ? NULL
                                                                        : "write a whole number";
}

/* Returns null, or what is wrong. */
static const char *assign(Layer *layer, const Setting *setting, const char *value) {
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

static bool complain(const char *prefix, const char *name, const char *problem) {
    if (problem)
        fprintf(stderr, "kilnd: %s%s: %s\n", prefix, name, problem);
    return !problem;
}

static const char *read_file_line(void *layer, char *line) {
    char *equals = strchr(line, '=');
    if (!equals)
        return "write NAME = VALUE, such as cache-size = 2G";
    *equals = '\0';
    const Setting *setting = find_setting(span_of(lines_trim(line)));
    if (!setting)
        return "no such setting: the names are those of the flags in kilnd --help";
    return assign(layer, setting, lines_trim(equals + 1));
}

static bool read_file(Config *config, const char *path) {
    char usual[PATH_MAX];
    if (!path || !*path) {
        if (!user_config_file(usual))
            return true;
        path = usual;
    }
    Problem problem;
    return lines_read(path, read_file_line, &(Layer){config}, &problem) ||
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

typedef struct {
    const char *text;
    Span name;
    const Setting *setting;
    const char *value; /* null for a flag that takes none and has none */
} Flag;

/* Takes --name, --name=value or --name value from a null-terminated list. */
static bool next_flag(char ***arguments, Flag *flag) {
    const char *text = *(*arguments)++;
    *flag = (Flag){.text = text};
    if (strncmp(text, "--", 2) == 0) {
        flag->name = (Span){text + 2, strcspn(text + 2, "=")};
        flag->setting = find_setting(flag->name);
        flag->value = strchr(text, '=') ? strchr(text, '=') + 1 : NULL;
    }
    bool takes_value = flag->setting
                           ? flag->setting->type != TypeSwitch
                           : span_is(flag->name, "config") || span_is(flag->name, "serve-fd");
    if (takes_value && !flag->value) {
        if (!**arguments)
            return complain("", text, "needs a value");
        flag->value = *(*arguments)++;
    }
    return true;
}

/* The flags that are no settings, and that decide which other layers are read. */
static ConfigResult read_commands(Config *config, char **arguments, const char **file) {
    while (*arguments) {
        Flag flag;
        SettingCount descriptor;
        if (!next_flag(&arguments, &flag))
            return CONFIG_WRONG;
        if (span_is(flag.name, "help") || strcmp(flag.text, "-h") == 0) {
            print_help();
            return CONFIG_DONE;
        }
        if (span_is(flag.name, "version")) {
            puts("kilnd " KILN_VERSION);
            return CONFIG_DONE;
        }
        if (span_is(flag.name, "config")) {
            *file = flag.value;
        } else if (span_is(flag.name, "check-config")) {
            config->check_only = true;
        } else if (span_is(flag.name, "serve-fd") && flag.value) {
            if (!complain("", flag.text, set_count(&descriptor, flag.value)))
                return CONFIG_WRONG;
            config->serve_fd = (int)descriptor;
        } else if (!flag.setting) {
            complain("", flag.text, "no such flag: see kilnd --help");
            return CONFIG_WRONG;
        }
    }
    return CONFIG_RUN;
}

static bool read_flags(Config *config, char **arguments) {
    Layer layer = {config};
    while (*arguments) {
        Flag flag;
        if (!next_flag(&arguments, &flag))
            return false;
        const char *value = flag.value ? flag.value : "true";
        if (flag.setting &&
            !complain("--", flag.setting->name, assign(&layer, flag.setting, value)))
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
    char **flags = argument_count > 0 ? arguments + 1 : arguments;
    *config = (Config){.serve_fd = -1};
    ConfigResult result = read_commands(config, flags, &file);
    if (result != CONFIG_RUN)
        return result;
    if (!read_defaults(config))
        return CONFIG_WRONG;
    /* A private server is the last resort of a build, so no stray setting may break it. */
    if (config->serve_fd < 0 && !(read_file(config, file) && read_environment(config)))
        return CONFIG_WRONG;
    return read_flags(config, flags) && finish(config) ? CONFIG_RUN : CONFIG_WRONG;
}

/* A URL may hold a password. */
static void print_text(const char *name, const char *text) {
    const char *scheme = strstr(text, "://");
    const char *host = strrchr(text, '@');
    if (scheme && host > scheme)
        printf("%s = %.*s://***%s\n", name, (int)(scheme - text), text, host);
    else
        printf("%s = %s\n", name, text);
}

void config_print(const Config *config) {
    for (const Setting *setting = settings; setting < settings + SETTING_COUNT; setting++) {
        const void *place = place_of(config, setting);
        const SettingList *list = place;
        switch (setting->type) {
        case TypeText:
            if (*(const SettingText *)place)
                print_text(setting->name, *(const SettingText *)place);
            break;
        case TypeSwitch:
            print_text(setting->name, *(const SettingSwitch *)place ? "true" : "false");
            break;
        case TypeCount:
        case TypeSize:
        case TypeDuration:
            printf("%s = %" PRIu64 "%s\n", setting->name, *(const uint64_t *)place,
                   setting->type == TypeDuration ? "ms" : "");
            break;
        case TypeList:
            for (size_t i = 0; i < list->count; i++)
                print_text(setting->name, list->items[i]);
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
