#include "cli/input/origin.h"

#include <inttypes.h>
#include <time.h>

#include "base/clock.h"
#include "cli/common/host.h"
#include "cli/input/json_in.h"

enum {
    LONGEST_COMMAND_SHOWN = 200
};

static json_object *member(const struct origin *origin, const char *name)
{
    return json_object_object_get(origin->start, name);
}

/* By RFC 3339, since a tool that rewrites a log may give it in another zone. */
static uint64_t read_wall_time(json_object *value)
{
    struct tm time = {0};
    struct tm zone = {0};
    double seconds = 0;
    const char *rest = strptime(json_in_string(value).start, "%Y-%m-%d", &time);
    if (!rest || !(rest = strptime(rest + (*rest == 'T'), " %H:%M:", &time)))
        return 0;
    size_t length = strcspn(rest, "Z+-");
    if (!parse_decimal((struct span){rest, length}, &seconds) || seconds > 61 ||
        (rest[length] && !strptime(rest + length, "%z", &zone)))
        return 0;
    return (uint64_t)(timegm(&time) - zone.tm_gmtoff) * SECOND + (uint64_t)(seconds * SECOND);
}

static char *read_command(json_object *words)
{
    size_t count = json_in_length(words);
    char *command = host_escaped(text_add_printable, json_in_string(words));
    for (size_t i = 0; i < count; i++) {
        OWNED char *word =
            host_escaped(text_add_shell_word, json_in_string(json_object_array_get_idx(words, i)));
        OWNED char *before = command;
        bool fits = strlen(before) + strlen(word) < LONGEST_COMMAND_SHOWN;
        command = host_format("%s%s%s", before, i > 0 ? " " : "", fits ? word : "...");
        if (!fits)
            break;
    }
    return command;
}

struct origin *origin_new(json_object *start, const char *path)
{
    struct origin *origin = HOST_NEW(struct origin);
    origin->start = json_object_get(start);
    origin->path = host_copy(path);
    origin->file_name = host_escaped(text_add_shell_word, parse_span(path));
    origin->has_rank = json_in_number(member(origin, "rank"), UINT32_MAX, &origin->rank);
    origin->has_local_rank =
        json_in_number(member(origin, "local_rank"), UINT32_MAX, &origin->local_rank);
    json_in_number(member(origin, "pid"), UINT32_MAX, &origin->pid);
    origin->wall_time = read_wall_time(member(origin, "time"));
    origin->label = origin->has_rank ? host_format("rank %" PRIu64, origin->rank)
                                     : host_format("pid %" PRIu64, origin->pid);
    origin->host = host_escaped(text_add_printable, json_in_string(member(origin, "host")));
    origin->command = read_command(member(origin, "command"));
    static struct settings settings;
    origin_settings(origin, &settings);
    origin->is_summary = (settings.log_is_summary && settings.log[0]) ||
                         json_object_get_boolean(member(origin, "status"));
    origin->stacks = stacks_new(settings.stacks && !origin->is_summary);
    return origin;
}

void origin_free(struct origin *origin)
{
    if (!origin)
        return;
    json_object_put(origin->start);
    stacks_free(origin->stacks);
    free(origin->path);
    free(origin->file_name);
    free(origin->label);
    free(origin->host);
    free(origin->command);
    free(origin);
}

void origin_settings(const struct origin *origin, struct settings *settings)
{
    settings_reset(settings);
    for (const struct setting *setting = settings_table; setting->name; setting++)
        settings_set(
            settings, setting,
            json_in_string(json_object_object_get(member(origin, "settings"), setting->name)));
}
