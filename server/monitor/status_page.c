/* The status page: one HTML document with inline SVG plots, and no script. */
#include "server/fleet/fleet.h"
#include "server/jobs/jobs.h"
#include "server/monitor/metrics.h"

#include <inttypes.h>
#include <math.h>
#include <time.h>

enum { PLOT_LEFT = 60, PLOT_WIDTH = 380, PLOT_TOP = 10, PLOT_HEIGHT = 110 };

#define WINDOW_MS ((HISTORY_SAMPLES - 1) * SAMPLE_PERIOD_MS)

static const char page_start[] =
    "<!doctype html><html lang=en><meta charset=utf-8><title>Kiln status</title>"
    "<meta name=viewport content='width=device-width,initial-scale=1'>"
    "<meta http-equiv=refresh content=5><link rel=icon href='data:,'><style>"
    ":root{color-scheme:light dark}"
    "body{font:15px/1.4 system-ui,sans-serif;max-width:62em;margin:1.5em auto;padding:0 1em}"
    "h1 small,dt,th,.quiet{opacity:.7;font-weight:400}h1 small{font-size:.5em}h2{font-size:1.1em}"
    "dl,.plots{display:grid;gap:1em}dd{margin:0;font-size:1.4em}figure{margin:0}"
    "dl{grid-template-columns:repeat(auto-fit,minmax(10em,1fr))}"
    ".plots{grid-template-columns:repeat(auto-fit,minmax(min(24em,100%),1fr))}"
    "svg text{fill:currentColor;font-size:11px}line{stroke:#8885}"
    "polyline{fill:none;stroke:currentColor;stroke-width:2;stroke-linejoin:round}"
    "circle{fill:currentColor}.hit{color:#2a8f5a}.miss{color:#3a7bd5}.error{color:#d5533a}"
    "table{border-collapse:collapse;width:100%}td.text{overflow-wrap:anywhere}"
    "th,td{text-align:left;vertical-align:top;padding:.3em 1em .3em 0;border-bottom:1px solid "
    "#8884}"
    "</style>";

static void write_cell(Writer *html, const char *text) {
    Writer plain = {0};
    text_escape(&plain, span_of(text), ESCAPE_CONTROL);
    writer_printf(html, "<td class=text>");
    for (size_t i = 0; i < plain.size; i++) {
        if (strchr("&<>\"'", plain.data[i]))
            writer_printf(html, "&#%d;", plain.data[i]);
        else
            writer_append(html, &plain.data[i], 1);
    }
    writer_free(&plain);
}

static void write_seconds(Writer *html, double seconds) {
    if (seconds >= 3600)
        writer_printf(html, "%.1f&nbsp;h", seconds / 3600);
    else if (seconds >= 120)
        writer_printf(html, "%.0f&nbsp;min", seconds / 60);
    else if (seconds >= 0.9995 || seconds == 0)
        writer_printf(html, "%.3g&nbsp;s", seconds);
    else if (seconds >= 0.0009995)
        writer_printf(html, "%.3g&nbsp;ms", seconds * 1e3);
    else
        writer_printf(html, "%.3g&nbsp;&micro;s", seconds * 1e6);
}

static void write_summary(Server *server, Writer *html) {
    CacheStats stats = cache_stats(server->cache);
    JobCounts jobs = jobs_counts(server);
    uint64_t spared = stats.counters[COUNTER_HITS] + stats.counters[COUNTER_JOINED];
    uint64_t answered = spared + stats.counters[COUNTER_MISSES];
    writer_printf(html, "<h1>Kiln <small>" KILN_VERSION ", %s, up ",
                  server->draining ? "stopping" : "ready");
    write_seconds(html, (double)(uv_now(&server->loop) - server->started_ms) / 1e3);
    writer_printf(html, "</small></h1><dl><div><dt>Hit or joined<dd>%.1f%% of %" PRIu64 "</div>",
                  answered ? 100.0 * (double)spared / (double)answered : 0.0, answered);
    writer_printf(html, "<div><dt>Time saved<dd>");
    write_seconds(html, (double)stats.counters[COUNTER_SAVED_US] / 1e6);
    writer_printf(html,
                  "</div><div><dt>Workers busy<dd>%u of %" PRIu64 "</div>"
                  "<div><dt>Jobs queued<dd>%u</div>"
                  "<div><dt>Cache (%s)<dd>%" PRIu64
                  " entries<dd class=quiet>%.0f of %.0f MiB</div>",
                  jobs.running, server->config.workers, jobs.queued, stats.state, stats.entries,
                  (double)stats.disk_bytes / 0x1p20, (double)stats.disk_limit_bytes / 0x1p20);
    if (fleet_is_joined(server->fleet))
        writer_printf(html, "<div id=fleet><dt>Fleet<dd>connected</div>");
    else if (server->fleet)
        writer_printf(
            html,
            "<div id=fleet><dt>Fleet<dd class=error>alone<dd class=quiet>Valkey is lost</div>");
    writer_printf(html, "</dl>");
}

typedef enum { HIT_RATE, MISS_RATE, FAILURE_RATE, HIT_LATENCY, MISS_LATENCY } Series;

/* The history, oldest first, and then the present. */
typedef struct {
    Sample samples[HISTORY_SAMPLES + 1];
    size_t count;
} Timeline;

/* The value over the interval that ends at `sample`; not a number where nothing was measured. */
static double value_at(const Sample *sample, Series series) {
    const Sample *before = sample - 1;
    double seconds = (double)(sample->time_ms - before->time_ms) / 1e3;
    double hits = (double)(sample->hits - before->hits);
    double misses = (double)(sample->misses - before->misses);
    switch (series) {
    case HIT_RATE:
        return seconds > 0 ? hits / seconds : NAN;
    case MISS_RATE:
        return seconds > 0 ? misses / seconds : NAN;
    case FAILURE_RATE:
        return seconds > 0 ? (double)(sample->failures - before->failures) / seconds : NAN;
    case HIT_LATENCY:
        return hits > 0 ? (double)(sample->hit_ns - before->hit_ns) / 1e9 / hits : NAN;
    case MISS_LATENCY:
        return misses > 0 ? (double)(sample->miss_ns - before->miss_ns) / 1e9 / misses : NAN;
    }
    return NAN;
}

/* A round number above every value. */
static double find_ceiling(const Timeline *timeline, Series first, Series last) {
    double ceiling = first >= HIT_LATENCY ? 1e-6 : 1;
    for (Series series = first; series <= last; series++) {
        for (size_t i = 1; i < timeline->count; i++) {
            while (value_at(&timeline->samples[i], series) > ceiling)
                ceiling *= 10;
        }
    }
    bool needs_all = false;
    for (Series series = first; series <= last; series++) {
        for (size_t i = 1; i < timeline->count; i++)
            needs_all |= value_at(&timeline->samples[i], series) > 0.4 * ceiling;
    }
    return needs_all ? ceiling : 0.4 * ceiling;
}

static void write_series(Writer *html, const Timeline *timeline, Series series, double ceiling,
                         uint64_t span_ms) {
    static const char *const styles[] = {"hit", "miss", "error", "hit", "miss"};
    uint64_t now_ms = timeline->samples[timeline->count - 1].time_ms;
    writer_printf(html, "<g class=%s>", styles[series]);
    for (int as_dots = 0; as_dots <= 1; as_dots++) {
        writer_printf(html, "%s", as_dots ? "'/>" : "<polyline points='");
        for (size_t i = 1; i < timeline->count; i++) {
            double value = value_at(&timeline->samples[i], series);
            double age = (double)(now_ms - timeline->samples[i].time_ms) / (double)span_ms;
            if (!isnan(value) && age <= 1)
                writer_printf(html, as_dots ? "<circle cx=%.1f cy=%.1f r=2 />" : "%.1f,%.1f ",
                              PLOT_LEFT + PLOT_WIDTH * (1 - age),
                              PLOT_TOP + PLOT_HEIGHT * (1 - value / ceiling));
        }
    }
    writer_printf(html, "</g>");
}

static void write_plot(Writer *html, const Timeline *timeline, const char *caption, Series first,
                       Series last) {
    double ceiling = find_ceiling(timeline, first, last);
    uint64_t known_ms =
        timeline->samples[timeline->count - 1].time_ms - timeline->samples[0].time_ms;
    uint64_t span_ms = known_ms < WINDOW_MS ? (known_ms / 60000 + 1) * 60000 : WINDOW_MS;
    writer_printf(html, "<figure><figcaption>%s</figcaption><svg viewBox='0 0 450 140' role=img>",
                  caption);
    for (int half = 0; half <= 2; half++) {
        int y = PLOT_TOP + PLOT_HEIGHT - half * PLOT_HEIGHT / 2;
        writer_printf(html, "<line x1=%d x2=%d y1=%d y2=%d /><text x=%d y=%d text-anchor=end>",
                      PLOT_LEFT, PLOT_LEFT + PLOT_WIDTH, y, y, PLOT_LEFT - 6, y + 4);
        if (first >= HIT_LATENCY)
            write_seconds(html, ceiling * half / 2);
        else
            writer_printf(html, "%.7g", ceiling * half / 2);
        writer_printf(html, "</text>");
    }
    writer_printf(html,
                  "<text x=%d y=136>%" PRIu64 " min ago</text>"
                  "<text x=%d y=136 text-anchor=end>now</text>",
                  PLOT_LEFT, span_ms / 60000, PLOT_LEFT + PLOT_WIDTH);
    for (Series series = first; series <= last; series++)
        write_series(html, timeline, series, ceiling, span_ms);
    writer_printf(html, "</svg></figure>");
}

static void write_plots(Server *server, Writer *html) {
    const Metrics *metrics = &server->metrics;
    Timeline timeline = {0};
    uint64_t count = metrics->history_count;
    for (uint64_t i = count > HISTORY_SAMPLES ? count - HISTORY_SAMPLES : 0; i < count; i++)
        timeline.samples[timeline.count++] = metrics->history[i % HISTORY_SAMPLES];
    timeline.samples[timeline.count++] = metrics_sample(server);
    writer_printf(html, "<div class=plots>");
    write_plot(html, &timeline, "<b class=hit>Hits</b> a second", HIT_RATE, HIT_RATE);
    write_plot(html, &timeline, "<b class=miss>Misses</b> and <b class=error>errors</b> a second",
               MISS_RATE, FAILURE_RATE);
    write_plot(html, &timeline, "Mean latency of a <b class=hit>hit</b>", HIT_LATENCY, HIT_LATENCY);
    write_plot(html, &timeline, "Mean latency of a <b class=miss>miss</b>", MISS_LATENCY,
               MISS_LATENCY);
    writer_printf(html, "</div>");
}

static void end_table(Writer *html, bool is_empty) {
    writer_printf(html, "%s</table>", is_empty ? "<tr><td class=quiet colspan=4>None yet" : "");
}

static void write_slowest(const Metrics *metrics, Writer *html) {
    writer_printf(html, "<h2>Slowest kernels</h2><table id=slowest>"
                        "<tr><th>Kernels<th>Target<th>Output<th>Compile time");
    for (size_t i = 0; i < NOTED_ITEMS && metrics->slowest[i].cost_us; i++) {
        writer_printf(html, "<tr>");
        write_cell(html, metrics->slowest[i].kernels);
        write_cell(html, metrics->slowest[i].target);
        write_cell(html, metrics->slowest[i].emit);
        writer_printf(html, "<td>");
        write_seconds(html, (double)metrics->slowest[i].cost_us / 1e6);
    }
    end_table(html, metrics->slowest[0].cost_us == 0);
}

static void write_failures(const Metrics *metrics, Writer *html) {
    writer_printf(html, "<h2>Recent errors</h2><table id=errors>"
                        "<tr><th>UTC<th>Request<th>Code<th>Message");
    for (uint64_t age = 1; age <= NOTED_ITEMS && age <= metrics->recent_count; age++) {
        const RecentFailure *failure =
            &metrics->recent[(metrics->recent_count - age) % NOTED_ITEMS];
        struct tm parts;
        char time_text[32];
        strftime(time_text, sizeof time_text, "%F %T", gmtime_r(&failure->time, &parts));
        writer_printf(html, "<tr><td nowrap>%s<td>%" PRIu64 "<td>%s", time_text, failure->request,
                      error_name(failure->code));
        write_cell(html, failure->message);
    }
    end_table(html, metrics->recent_count == 0);
}

void status_page_write(Server *server, bool shows_users_text, Writer *html) {
    writer_append(html, page_start, strlen(page_start));
    write_summary(server, html);
    write_plots(server, html);
    if (shows_users_text) {
        write_slowest(&server->metrics, html);
        write_failures(&server->metrics, html);
    } else {
        writer_printf(html,
                      "<p class=quiet>To see the slowest kernels and recent errors, send a "
                      "token with the read role as <code>Authorization: Bearer TOKEN</code>.");
    }
    writer_printf(html, "</html>\n");
}
