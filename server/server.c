/* Starts the server, handles its signals and timers, and drains it. */
#include "server/server.h"

#include "server/fleet/fleet.h"
#include "server/jobs/jobs.h"
#include "server/log.h"
#include "server/monitor/http.h"
#include "server/net/connection.h"
#include "server/net/listener.h"
#include "server/net/systemd.h"
#include "server/net/tls.h"

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    EXIT_USAGE = 2,
    EXIT_OTHER = 3,
    TICK_MS = 250,
    DRAIN_TICK_MS = 2,
    /* A client that connected just before a stop has this long to send its request. */
    DRAIN_GRACE_MS = 1000,
    TRIM_AFTER_MS = 2000,
    MEMORY_WAIT_MS = 10000,
    ZONE_BYTES = 8192,
};

static void log_warning(void *context, const char *message) {
    (void)context;
    log_write(LOG_WARNING, message, NULL);
}

/* Replaces the tokens and the certificate together, or neither. */
static bool load_credentials(Server *server, Problem *problem) {
    const Config *config = &server->config;
    Tokens *tokens = NULL;
    SSL_CTX *tls = NULL;
    if (config->token_file && !(tokens = tokens_load(config->token_file, problem)))
        return false;
    if ((config->tls_cert || config->tls_key) &&
        !(tls = tls_server_context(config->tls_cert, config->tls_key, config->tls_client_ca,
                                   problem))) {
        tokens_free(tokens);
        return false;
    }
    tokens_free(server->tokens);
    SSL_CTX_free(server->tls);
    server->tokens = tokens;
    server->tls = tls;
    return true;
}

static void reload(Server *server) {
    Problem problem;
    if (!load_credentials(server, &problem)) {
        LOG(LOG_ERROR, "kept the old tokens and certificate", LOG_TEXT("cause", problem.text));
        return;
    }
    connections_recheck_tokens(server);
    log_write(LOG_INFO, "reloaded the tokens and certificate", NULL);
}

const CacheKey *server_assembler_stamp(Server *server, AssemblerKind kind) {
    if (!(server->fresh_stamps & 1u << kind))
        server->stamps[kind] = assemblers_stamp(server->assemblers, kind);
    server->fresh_stamps |= 1u << kind;
    return &server->stamps[kind];
}

static void on_turn(uv_prepare_t *turn) {
    Server *server = turn->data;
    server->fresh_stamps = 0;
}

bool server_turns_away(const Server *server) {
    return server->draining && uv_now(&server->loop) - server->drain_started_ms >= DRAIN_GRACE_MS;
}

static void abandon_clients(Server *server) {
    jobs_cancel_all(server, ERROR_SHUTTING_DOWN,
                    "the server stopped before the job was done: send the request again");
    connections_close_all(server);
}

static void continue_drain(Server *server) {
    if (uv_now(&server->loop) - server->drain_started_ms >= server->config.drain_timeout_ms)
        abandon_clients(server);
    if (connections_drain(server) && jobs_count(server) == 0)
        uv_stop(&server->loop);
}

static void watch_idleness(Server *server) {
    uint64_t now = uv_now(&server->loop);
    if (jobs_count(server) > 0) {
        server->last_busy_ms = now;
        server->memory_is_trimmed = false;
    } else if (!server->memory_is_trimmed && now - server->last_busy_ms >= TRIM_AFTER_MS) {
        malloc_trim(0);
        server->memory_is_trimmed = true;
    }
    if (server->config.idle_exit_ms && connections_count(server) == 0 &&
        now - server->last_busy_ms >= server->config.idle_exit_ms)
        server_drain(server, "idle");
}

static void on_tick(uv_timer_t *timer) {
    Server *server = timer->data;
    connections_check_timeouts(server);
    listeners_resume(server);
    metrics_tick(server);
    assemblers_tick(server->assemblers);
    http_tick(server->http);
    systemd_feed_watchdog();
    if (server->draining)
        continue_drain(server);
    else
        watch_idleness(server);
}

void server_drain(Server *server, const char *reason) {
    if (server->draining)
        return;
    server->draining = true;
    server->drain_started_ms = uv_now(&server->loop);
    LOG(LOG_INFO, "draining", LOG_TEXT("reason", reason), LOG_NUMBER("jobs", jobs_count(server)));
    systemd_notify("STOPPING=1");
    fleet_drain(server->fleet);
    listeners_close(server);
    uv_timer_start(&server->tick, on_tick, 0, DRAIN_TICK_MS);
}

static void on_signal(uv_signal_t *handle, int number) {
    Server *server = handle->data;
    if (number == SIGHUP)
        reload(server);
    else if (server->draining)
        abandon_clients(server);
    else
        server_drain(server, number == SIGINT ? "SIGINT" : "SIGTERM");
}

/* libuv ends the process when it cannot grow its table of descriptors. Memory comes back as soon
 * as a job ends, so waiting for it is the lesser harm. */
static void *patient_realloc(void *old, size_t size) {
    for (int tries = 0;; tries++) {
        void *memory = realloc(old, size);
        if (memory || size == 0 || tries == MEMORY_WAIT_MS)
            return memory;
        uv_sleep(1);
    }
}

static void prepare_process(void) {
    uv_replace_allocator(malloc, patient_realloc, calloc, free);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a file size limit is a full disk, not a reason to die */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* Each compile takes and frees megabytes. Giving them back to the kernel every time would cost
     * a page fault for each page, so they go back only when the server is idle. */
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 8 << 20);
}

static void start_handles(Server *server) {
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        server->signals[i].data = server;
        uv_signal_start(&server->signals[i], on_signal, numbers[i]);
    }
    uv_prepare_init(&server->loop, &server->turn);
    server->turn.data = server;
    uv_prepare_start(&server->turn, on_turn);
    uv_timer_init(&server->loop, &server->tick);
    server->tick.data = server;
    uv_timer_start(&server->tick, on_tick, TICK_MS, TICK_MS);
}

static bool open_storage(Server *server) {
    const Config *config = &server->config;
    if (!config->cache_dir && config->serve_fd < 0)
        log_warning(NULL, "neither XDG_CACHE_HOME nor HOME is set, so the cache is in memory "
                          "alone: set one, or give --cache-dir");
    server->cache = cache_open(&(CacheConfig){
        .directory = config->cache_dir,
        .disk_limit_bytes = config->cache_size,
        .memory_limit_bytes = config->memory_cache_size,
        .warn = log_warning,
        .screen = server->fleet ? fleet_screen : NULL,
        .screen_context = server->fleet,
    });
    bool is_trusted = config->cache_dir && !cache_distrust(config->cache_dir);
    server->assemblers = assemblers_open(&(AssemblerConfig){
        .toolchains = (const char *const *)config->toolchains.items,
        .toolchain_count = config->toolchains.count,
        .state_directory = is_trusted ? config->cache_dir : NULL,
        .process_limit = (uint32_t)config->workers,
        .time_limit_ms = (uint32_t)config->assembler_timeout_ms,
        .memory_limit_bytes = config->assembler_memory,
        .warn = log_warning,
    });
    return server->cache && server->assemblers;
}

static int report(const Problem *problem, int status) {
    log_write(LOG_ERROR, problem->text, NULL);
    return status;
}

static int serve(Server *server) {
    static const Problem exhausted = {"cannot start: out of memory, threads or file descriptors"};
    Problem problem;
    start_handles(server);
    if (!msgpack_zone_init(&server->zone, ZONE_BYTES) || !connections_start(server) ||
        !jobs_start(server))
        return report(&exhausted, EXIT_OTHER);
    /* Listening comes before the cache, so that a starter that loses the race touches nothing. */
    ListenResult result = listeners_open(server, &problem);
    if (result == LISTEN_TAKEN && server->config.on_demand)
        return EXIT_SUCCESS;
    if (result != LISTEN_OPEN)
        return report(&problem, EXIT_OTHER);
    if (!open_storage(server) || !fleet_start(server->fleet))
        return report(&exhausted, EXIT_OTHER);
    uv_update_time(&server->loop);
    server->started_ms = uv_now(&server->loop);
    server->last_busy_ms = server->started_ms;
    metrics_tick(server);
    LOG(LOG_INFO, "ready", LOG_TEXT("version", KILN_VERSION),
        LOG_NUMBER("workers", server->config.workers), LOG_TEXT("cache", server->config.cache_dir));
    systemd_notify("READY=1");
    uv_run(&server->loop, UV_RUN_DEFAULT);
    return EXIT_SUCCESS;
}

static void close_cache(Server *server) {
    uint64_t unsaved_count = cache_close(server->cache);
    server->cache = NULL;
    if (unsaved_count == 0)
        return;
    char message[256];
    snprintf(message, sizeof message,
             "the server stopped with %llu %s that could not be saved: the cache's folder was "
             "locked, full or unusable, or --cache-size is too small",
             (unsigned long long)unsaved_count, unsaved_count == 1 ? "entry" : "entries");
    log_write(LOG_ERROR, message, NULL);
    connections_bid_farewell(server, ERROR_STORAGE, message);
}

/* Connections close after the cache, so that whoever asked for the stop can wait for the flush. */
static void shut_down(Server *server) {
    server->draining = true;
    listeners_close(server);
    http_stop(server->http);
    fleet_stop(server->fleet);
    jobs_stop(server);
    if (server->assemblers)
        assemblers_close(server->assemblers);
    close_cache(server);
    for (size_t i = 0; i < sizeof server->signals / sizeof *server->signals; i++)
        uv_close((uv_handle_t *)&server->signals[i], NULL);
    uv_close((uv_handle_t *)&server->tick, NULL);
    uv_close((uv_handle_t *)&server->turn, NULL);
    connections_stop(server);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    if (server->zone.chunk_list.head)
        msgpack_zone_destroy(&server->zone);
}

static int run_loop(Server *server) {
    prepare_process();
    int error = uv_loop_init(&server->loop);
    if (error) {
        LOG(LOG_ERROR, "cannot start", LOG_TEXT("cause", uv_strerror(error)));
        return EXIT_OTHER;
    }
    int status = serve(server);
    shut_down(server);
    if (uv_loop_close(&server->loop) != 0)
        return report(&(Problem){"internal error: a handle was left open"}, EXIT_OTHER);
    if (server->started_ms)
        log_write(LOG_INFO, "stopped", NULL);
    return status;
}

int server_run(Server *server) {
    Problem problem;
    int status = EXIT_SUCCESS;
    list_init(&server->listeners);
    if (!load_credentials(server, &problem) || !listeners_check(&server->config, &problem) ||
        !fleet_configure(server, &problem))
        status = report(&problem, EXIT_USAGE);
    else if (server->config.check_only)
        config_print(&server->config);
    else
        status = run_loop(server);
    fleet_free(server->fleet);
    tokens_free(server->tokens);
    SSL_CTX_free(server->tls);
    return status;
}
