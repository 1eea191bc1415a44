/* Asks one server or a whole fleet, and keeps track of who answered. */
#include "client/query/audience.h"

const Option fleet_options[] = {
    {"fleet", NULL, "act on every server of the fleet, and fail if one does not answer"},
    {"json", NULL, "print JSON"},
    {0},
};

static char *copy_member(const msgpack_object *map, const char *name) {
    Span text = field_bytes(map, name);
    return cli_require(strndup(text.data ? text.data : "", text.size));
}

static Member *member_for(Audience *audience, const msgpack_object *answer) {
    for (size_t i = 0; i < audience->count; i++) {
        if (span_is(field_bytes(answer, "id"), audience->members[i].id))
            return &audience->members[i];
    }
    audience->members =
        cli_require(reallocarray(audience->members, audience->count + 1, sizeof(Member)));
    Member *member = &audience->members[audience->count++];
    *member = (Member){copy_member(answer, "id"), copy_member(answer, "server")};
    return member;
}

static void forget_results(Audience *audience) {
    for (size_t i = 0; i < audience->count; i++)
        audience->members[i].result = NULL;
}

void audience_adopt(Audience *audience) {
    forget_results(audience);
    msgpack_object_array answers = field_array(&audience->reply, "servers");
    for (uint32_t i = 0; i < answers.size; i++) {
        Member *member = member_for(audience, &answers.ptr[i]);
        audience->is_fleet = true;
        member->result = field(&answers.ptr[i], "result");
        if (!member->result && !member->failure)
            member->failure = copy_member(&answers.ptr[i], "error");
    }
}

int audience_open(Audience *audience, Invocation *call) {
    *audience = (Audience){.call = call, .is_fleet = cli_option(call, "fleet") != NULL};
    if (!audience->is_fleet) {
        audience->members = cli_require(calloc(1, sizeof(Member)));
        audience->count = 1;
        return EXIT_DONE;
    }
    cli_begin(call, "fleet_stats");
    return audience_call(audience);
}

Writer *audience_begin(Audience *audience, const char *method, const Member *only) {
    forget_results(audience);
    if (!audience->is_fleet)
        return cli_begin(audience->call, method);
    char name[32];
    snprintf(name, sizeof name, "fleet_%s", method);
    Writer *params = cli_begin(audience->call, name);
    put_array(params, "servers");
    for (size_t i = 0; i < audience->count; i++) {
        const Member *member = &audience->members[i];
        if (!member->failure && (!only || member == only))
            put_text(params, NULL, member->id);
    }
    put_end(params);
    return params;
}

int audience_call(Audience *audience) {
    int status = cli_call(audience->call, &audience->reply);
    if (!status && audience->is_fleet)
        audience_adopt(audience);
    else if (!status)
        audience->members[0].result = &audience->reply;
    return status;
}

bool audience_is_whole(const Audience *audience) {
    for (size_t i = 0; i < audience->count; i++) {
        if (audience->members[i].failure)
            return false;
    }
    return true;
}

void audience_put(const Audience *audience, Writer *json, const char *key) {
    if (!audience->is_fleet)
        return;
    put_array(json, key);
    for (size_t i = 0; i < audience->count; i++) {
        const Member *member = &audience->members[i];
        put_map(json, NULL);
        put_text(json, "server", member->name);
        if (member->failure)
            put_text(json, "error", member->failure);
        else
            put_uint(json, "entries", member->entries);
        put_end(json);
    }
    put_end(json);
}

int audience_close(Audience *audience, int status) {
    bool lists_answers = !status && audience->is_fleet && !cli_option(audience->call, "json");
    for (size_t i = 0; i < audience->count; i++) {
        const Member *member = &audience->members[i];
        if (member->failure)
            status = cli_error(EXIT_OTHER, "%s: %s", member->name, member->failure);
        else if (lists_answers)
            cli_error(EXIT_DONE, "%s answered (%s)", member->name,
                      entries_text(member->entries).text);
    }
    audience_free(audience);
    return status;
}

void audience_free(Audience *audience) {
    for (size_t i = 0; i < audience->count; i++) {
        free(audience->members[i].id);
        free(audience->members[i].name);
        free(audience->members[i].failure);
    }
    free(audience->members);
}
