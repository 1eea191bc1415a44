/* Reads the client's settings, and connects along one route. */
#include "client/lib/route.h"

#include "client/lib/launch.h"
#include "protocol/user.h"
#include "protocol/value.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT_MS 5000
#define SHORT_PATIENCE_MS 250
#define SILENCE_MEMORY_SECONDS 60
#define MAX_TOKEN_FILE_BYTES 8192

#define TEXT_SETTINGS(X)               \
    X(servers, "KILN_SERVER")          \
    X(token, "KILN_TOKEN")             \
    X(token_file, "KILN_TOKEN_FILE")   \
    X(ca_file, "KILN_CA_FILE")         \
    X(client_cert, "KILN_CLIENT_CERT") \
    X(client_key, "KILN_CLIENT_KEY")

static bool own_text(const char **text, const char *variable) {
    const char *value = *text && **text ? *text : variable ? environment_text(variable) : NULL;
    *text = value ? strdup(value) : NULL;
    return !value || *text;
}

static bool read_timeout(KilnConfig *config, Problem *problem) {
    const char *text = environment_text("KILN_TIMEOUT");
    uint64_t timeout_ms = DEFAULT_TIMEOUT_MS;
    if (config->timeout_ms)
        return true;
    if (text && (!text_parse_duration(text, &timeout_ms) || !timeout_ms || timeout_ms > INT_MAX))
        return problem_set(problem, PROBLEM_REFUSED,
                           "KILN_TIMEOUT is '%s': write a duration such as 500ms or 10s", text);
    config->timeout_ms = (uint32_t)timeout_ms;
    return true;
}

/* Returns null, or what is wrong. It must not quote the text. */
static const char *find_token(char *text, const char **token) {
    static const char advice[] = "it must be UTF-8 text with one token, and only comments besides";
    *token = NULL;
    for (char *rest = value_skip_mark(text), *line; (line = strsep(&rest, "\n"));) {
        if (value_is_last(line))
            continue;
        FileValue value;
        const char *wrong = value_take(&line, VALUE_WORD, &value);
        if (wrong || *token || !value_is_last(line))
            return wrong ? wrong : advice;
        *token = value.text;
    }
    return *token ? NULL : advice;
}

static bool read_token(KilnConfig *config, Problem *problem) {
    if (config->token || !config->token_file)
        return true;
    char path[PATH_MAX];
    Writer contents = {0};
    const char *token = NULL;
    bool is_read = file_read(user_expand_home(config->token_file, path) ? path : config->token_file,
                             MAX_TOKEN_FILE_BYTES, &contents);
    const char *wrong = is_read ? NULL : strerror(errno);
    writer_append(&contents, "", 1);
    if (!wrong)
        wrong = contents.failed ? strerror(ENOMEM) : find_token(contents.data, &token);
    config->token = wrong ? NULL : strdup(token);
    if (!config->token)
        problem_set(problem, PROBLEM_REFUSED, "cannot read the token file %s: %s",
                    config->token_file, wrong ? wrong : strerror(ENOMEM));
    writer_free(&contents);
    return config->token != NULL;
}

static bool read_addresses(Settings *settings) {
    for (const char *text = settings->config.servers; *text;) {
        text += strspn(text, " ");
        int length = (int)strcspn(text, ",");
        Route *route = &settings->routes[settings->route_count++];
        snprintf(route->label, sizeof route->label, "%.*s", length, text);
        const char *fault = address_parse(route->label, &route->address);
        if (fault)
            return problem_set(&settings->problem, PROBLEM_REFUSED, "bad server address '%s': %s",
                               route->label, fault);
        text += length + (text[length] == ',');
    }
    return true;
}

bool settings_load(Settings *settings, const KilnConfig *given) {
    KilnConfig *config = &settings->config;
    *settings = (Settings){.config = given ? *given : (KilnConfig){0}};
    config->strict |= environment_flag("KILN_STRICT");
    /* A token file that the caller named outranks a token in the environment. */
    bool ignore_token = config->token_file && !config->token;
    bool owned = true;
#define X(name, variable) owned &= own_text(&config->name, variable);
    TEXT_SETTINGS(X)
#undef X
    if (ignore_token) {
        free((void *)config->token);
        config->token = NULL;
    }
    size_t capacity = 2;
    for (const char *at = config->servers; at && *at; at++)
        capacity += *at == ',';
    settings->routes = calloc(capacity, sizeof(Route));
    if (!owned || !settings->routes)
        return false;
    settings->is_valid = read_timeout(config, &settings->problem);
    if (config->servers)
        settings->is_valid = settings->is_valid && read_addresses(settings) &&
                             read_token(config, &settings->problem);
    else
        settings->routes[settings->route_count++] =
            (Route){.kind = ROUTE_SHARED, .label = "the per-user server"};
    settings->routes[settings->route_count++] =
        (Route){.kind = ROUTE_PRIVATE, .label = "the local compiler"};
    return true;
}

void settings_free(Settings *settings) {
#define X(name, variable) free((void *)settings->config.name);
    TEXT_SETTINGS(X)
#undef X
    free(settings->routes);
}

void settings_export(const Settings *settings) {
    const KilnConfig *config = &settings->config;
#define X(name, variable) setenv(variable, config->name ? config->name : "", 1);
    TEXT_SETTINGS(X)
#undef X
    char timeout[16];
    snprintf(timeout, sizeof timeout, "%ums", config->timeout_ms);
    setenv("KILN_TIMEOUT", timeout, 1);
    setenv("KILN_STRICT", config->strict ? "1" : "0", 1);
}

static bool marker_path(const Route *route, char path[PATH_MAX]) {
    Address shared;
    if (route->kind == ROUTE_PRIVATE || user_address(&shared))
        return false;
    char name[NAME_MAX];
    snprintf(name, sizeof name, "silent-%.200s", route->label);
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '_';
    path_to_folder(shared.path);
    return path_format(path, "%s/%s", shared.path, name);
}

static bool was_silent_lately(const char *marker) {
    struct stat status;
    return stat(marker, &status) == 0 &&
           llabs((long long)(time(NULL) - status.st_mtime)) < SILENCE_MEMORY_SECONDS;
}

uint32_t route_patience_ms(const Route *route, const KilnConfig *config) {
    char marker[PATH_MAX];
    bool hurry = !config->strict && config->timeout_ms > SHORT_PATIENCE_MS &&
                 marker_path(route, marker) && was_silent_lately(marker);
    return hurry ? SHORT_PATIENCE_MS : config->timeout_ms;
}

void route_mark_silent(const Route *route) {
    char marker[PATH_MAX];
    /* A fresh mark is left to age, so that the server is soon given its full time again. */
    if (marker_path(route, marker) && !was_silent_lately(marker))
        file_write(marker, span_of("\n"));
}

Binding route_binding(const char *method) {
    /* The next address may lead to another fleet. */
    if (strncmp(method, "fleet_", strlen("fleet_")) == 0)
        return BINDING_SERVER;
    static const struct {
        const char *method;
        Binding binding;
    } bindings[] = {
        {"rm", BINDING_SERVER},         {"gc", BINDING_SERVER},   {"verify", BINDING_SERVER},
        {"import", BINDING_SERVER},     {"stop", BINDING_SERVER}, {"ls", BINDING_CONNECTION},
        {"export", BINDING_CONNECTION},
    };
    for (size_t i = 0; i < sizeof bindings / sizeof *bindings; i++) {
        if (strcmp(method, bindings[i].method) == 0)
            return bindings[i].binding;
    }
    return BINDING_NONE;
}

bool route_connect(Route *route, const KilnConfig *config, bool may_start, Connection *connection,
                   Problem *problem) {
    if (route->kind == ROUTE_PRIVATE)
        return launch_private(connection, problem);
    if (route->kind == ROUTE_SHARED) {
        const char *fault = user_address(&route->address);
        if (fault)
            return problem_set(problem, PROBLEM_LOST, "%s", fault);
        snprintf(route->label, sizeof route->label, "unix:%s", route->address.path);
    }
    /* Connecting to a Unix socket does not wait on the server, so a hit skips the marker's stat. */
    bool is_local = route->address.kind == ADDRESS_UNIX;
    uint64_t deadline_ms =
        clock_ms() + (is_local ? config->timeout_ms : route_patience_ms(route, config));
    if (route->kind == ROUTE_SHARED && may_start)
        return launch_shared(connection, &route->address, deadline_ms, problem);
    return connection_open(connection, &route->address, config, deadline_ms, problem);
}
