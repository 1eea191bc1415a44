/* Reads requests and replies from complete frames, and members from their maps. */
#include "protocol/frame.h"

enum { TYPE_REQUEST, TYPE_REPLY, TYPE_NOTIFICATION };

typedef struct {
    Span rest;
    msgpack_zone *zone;
    uint64_t values_left;
} Reader;

static void advance(Reader *reader, size_t size) {
    reader->rest.data += size;
    reader->rest.size -= size;
}

static bool peek_head(const Reader *reader, Head *head) {
    return frame_head(reader->rest.data, reader->rest.size, head) == FRAME_COMPLETE;
}

static bool enter(Reader *reader, HeadKind kind, uint64_t *children) {
    Head head;
    if (!peek_head(reader, &head) || head.kind != kind)
        return false;
    advance(reader, head.size);
    *children = head.children;
    return true;
}

static bool measure(const Reader *reader, FrameScanner *scanner) {
    Span rest = reader->rest;
    *scanner = (FrameScanner){0};
    return frame_scan(scanner, rest.data, rest.size, rest.size) == FRAME_COMPLETE;
}

static bool read_value(Reader *reader, msgpack_object *value) {
    FrameScanner scanner;
    if (!measure(reader, &scanner) || scanner.values > reader->values_left)
        return false;
    reader->values_left -= scanner.values;
    size_t offset = 0;
    if (msgpack_unpack(reader->rest.data, scanner.size, &offset, reader->zone, value) !=
        MSGPACK_UNPACK_SUCCESS)
        return false;
    advance(reader, scanner.size);
    return true;
}

static bool read_scalar(Reader *reader, msgpack_object_type type, msgpack_object *value) {
    Head head;
    return peek_head(reader, &head) && head.kind == HEAD_OTHER && read_value(reader, value) &&
           value->type == type;
}

static bool read_parameter(Reader *reader, Span name, msgpack_object *value) {
    Head head;
    if (!span_is(name, "source") || !peek_head(reader, &head) || head.kind != HEAD_MAP)
        return read_value(reader, value);
    FrameScanner scanner;
    if (!measure(reader, &scanner))
        return false;
    value->type = MSGPACK_OBJECT_BIN;
    value->via.bin = (msgpack_object_bin){(uint32_t)scanner.size, reader->rest.data};
    advance(reader, scanner.size);
    return true;
}

static const char *read_parameters(Reader *reader, msgpack_object_map *map) {
    enum { MAX_PARAMETERS = 64 };
    uint64_t count;
    if (!enter(reader, HEAD_ARRAY, &count) || count > 1 ||
        (count == 1 && !enter(reader, HEAD_MAP, &count)))
        return "params must be an array of one map, or an empty array";
    count /= 2;
    if (count > MAX_PARAMETERS)
        return "a request may have at most 64 parameters";
    map->ptr = msgpack_zone_malloc(reader->zone, count * sizeof *map->ptr);
    if (!map->ptr)
        return "the server ran out of memory while reading the parameters: try again";
    for (; map->size < count; map->size++) {
        msgpack_object_kv *member = &map->ptr[map->size];
        if (!read_scalar(reader, MSGPACK_OBJECT_STR, &member->key))
            return "parameter names must be strings";
        if (!read_parameter(reader, value_bytes(&member->key), &member->val))
            return "a parameter is nested more than 32 deep or holds more than 65536 values; "
                   "only an IR map under `source` may";
    }
    return NULL;
}

/* Every request passes here before anything else is known about it, so this avoids the unpacker. */
static bool read_unsigned(Reader *reader, uint64_t *value) {
    enum { UINT_8 = 0xcc, INT_8 = 0xd0, INT_64 = 0xd3 };
    const uint8_t *bytes = (const uint8_t *)reader->rest.data;
    Head head;
    if (!peek_head(reader, &head) || head.size > reader->rest.size)
        return false;
    bool is_small = bytes[0] < 0x80;
    if (!is_small &&
        (bytes[0] < UINT_8 || bytes[0] > INT_64 || (bytes[0] >= INT_8 && bytes[1] >= 0x80)))
        return false;
    *value = is_small ? bytes[0] : 0;
    for (size_t i = 1; i < head.size; i++)
        *value = *value << 8 | bytes[i];
    advance(reader, head.size);
    return true;
}

static bool read_envelope(Reader *reader, Request *request) {
    uint64_t count;
    uint64_t type;
    if (!enter(reader, HEAD_ARRAY, &count) || count < 2 || !read_unsigned(reader, &type))
        return false;
    request->is_notification = type == TYPE_NOTIFICATION && count == 3;
    request->has_id = type == TYPE_REQUEST && read_unsigned(reader, &request->id);
    return request->is_notification || (request->has_id && count == 4);
}

const char *request_parse(const char *frame, size_t size, msgpack_zone *zone, Request *request) {
    Reader reader = {{frame, size}, zone, PROTOCOL_MAX_PARAMETER_VALUES};
    msgpack_object method;
    *request = (Request){.params.type = MSGPACK_OBJECT_MAP};
    if (!read_envelope(&reader, request))
        return "a request must be the MessagePack array [0, id, method, params], "
               "with an unsigned id";
    if (!read_scalar(&reader, MSGPACK_OBJECT_STR, &method))
        return "the method must be a string";
    request->method = value_bytes(&method);
    return read_parameters(&reader, &request->params.via.map);
}

bool request_split(Span frame, uint64_t *id, Span *call) {
    Reader reader = {frame};
    Request request = {0};
    bool is_request = read_envelope(&reader, &request) && request.has_id;
    *id = request.id;
    *call = reader.rest;
    return is_request;
}

bool value_unpack(const char *data, size_t size, msgpack_zone *zone, msgpack_object *value) {
    Reader reader = {{data, size}, zone, UINT64_MAX};
    return read_value(&reader, value) && reader.rest.size == 0;
}

bool reply_parse(const char *frame, size_t size, msgpack_zone *zone, Reply *reply) {
    msgpack_object whole;
    if (!value_unpack(frame, size, zone, &whole) || whole.type != MSGPACK_OBJECT_ARRAY ||
        whole.via.array.size != 4)
        return false;
    const msgpack_object *parts = whole.via.array.ptr;
    if (parts[0].type != MSGPACK_OBJECT_POSITIVE_INTEGER || parts[0].via.u64 != TYPE_REPLY ||
        parts[1].type != MSGPACK_OBJECT_POSITIVE_INTEGER)
        return false;
    *reply = (Reply){.id = parts[1].via.u64, .error = parts[2], .result = parts[3]};
    reply->failed = reply->error.type != MSGPACK_OBJECT_NIL;
    if (reply->failed) {
        reply->code = error_from_name(field_bytes(&reply->error, "code"));
        reply->message = field_bytes(&reply->error, "message");
    }
    return true;
}

const msgpack_object *field(const msgpack_object *map, const char *key) {
    if (!map || map->type != MSGPACK_OBJECT_MAP)
        return NULL;
    size_t key_size = strlen(key);
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *member = &map->via.map.ptr[i];
        if (member->key.type == MSGPACK_OBJECT_STR && member->key.via.str.size == key_size &&
            memcmp(member->key.via.str.ptr, key, key_size) == 0)
            return member->val.type == MSGPACK_OBJECT_NIL ? NULL : &member->val;
    }
    return NULL;
}

Span value_bytes(const msgpack_object *value) {
    if (!value || (value->type != MSGPACK_OBJECT_STR && value->type != MSGPACK_OBJECT_BIN))
        return (Span){0};
    Span bytes = value->type == MSGPACK_OBJECT_STR
                     ? (Span){value->via.str.ptr, value->via.str.size}
                     : (Span){value->via.bin.ptr, value->via.bin.size};
    return bytes.size ? bytes : span_of("");
}

Span field_bytes(const msgpack_object *map, const char *key) {
    return value_bytes(field(map, key));
}

uint64_t field_uint(const msgpack_object *map, const char *key, uint64_t otherwise) {
    const msgpack_object *value = field(map, key);
    return value && value->type == MSGPACK_OBJECT_POSITIVE_INTEGER ? value->via.u64 : otherwise;
}

double field_double(const msgpack_object *map, const char *key, double otherwise) {
    const msgpack_object *value = field(map, key);
    if (value && (value->type == MSGPACK_OBJECT_FLOAT32 || value->type == MSGPACK_OBJECT_FLOAT64))
        return value->via.f64;
    if (value && value->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        return (double)value->via.u64;
    return otherwise;
}

bool field_bool(const msgpack_object *map, const char *key, bool otherwise) {
    const msgpack_object *value = field(map, key);
    return value && value->type == MSGPACK_OBJECT_BOOLEAN ? value->via.boolean : otherwise;
}

MemberName member_name(const msgpack_object_kv *member) {
    Span key = value_bytes(&member->key);
    MemberName name = {0};
    if (key.data)
        memcpy(name.text, key.data, key.size < sizeof name.text ? key.size : sizeof name.text - 1);
    return name;
}
