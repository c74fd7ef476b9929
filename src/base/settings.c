#include "base/settings.h"
#include "base/size.h"
#include "base/text.h"

#include <string.h>

#define PREFIX SETTINGS_PREFIX

enum {
    MOST_RETRIES = 1000,
    MOST_COPY_THREADS = 64
};

static bool is_off(struct span text)
{
    bool on = true;
    return parse_switch(text, &on) && !on;
}

/* What the setting's own way of saying "unlimited" or "off" is, or else the text as it is. */
static struct span in_own_words(const struct setting *setting, struct span text)
{
    if (setting->unlimited && parse_is_word(text, "unlimited"))
        return parse_span(setting->unlimited);
    return setting->off && parse_is_word(text, "off") ? parse_span(setting->off) : text;
}

static bool read_mode(const struct setting *setting, struct span text, void *field)
{
    bool on;
    if (parse_switch(text, &on))
        text = parse_span(on ? "pool" : "off");
    if (parse_is_word(text, "fast"))
        text = parse_span("pool");
    static const char *const names[] = {
        [MODE_POOL] = "pool", [MODE_OBSERVE] = "observe", [MODE_OFF] = "off"};
    for (enum settings_mode mode = MODE_POOL; mode <= MODE_OFF; mode++) {
        if (parse_is_word(text, names[mode])) {
            *(enum settings_mode *)field = mode;
            return true;
        }
    }
    return false;
}

static bool read_free(const struct setting *setting, struct span text, void *field)
{
    bool deferred = parse_is_word(text, "deferred");
    if (!deferred && !parse_is_word(text, "sync"))
        return false;
    *(enum settings_free *)field = deferred ? FREE_DEFERRED : FREE_SYNC;
    return true;
}

static bool read_either(struct span text, const char *if_true, const char *if_false, bool *field)
{
    bool is_true = parse_is_word(text, if_true);
    if (!is_true && !parse_is_word(text, if_false))
        return false;
    *field = is_true;
    return true;
}

static bool read_segments(const struct setting *setting, struct span text, void *field)
{
    return read_either(text, "mapped", "ordinary", field);
}

static bool read_reclaim(const struct setting *setting, struct span text, void *field)
{
    bool on = true;
    bool is_shared = parse_is_word(text, "shared");
    if (!is_shared && !parse_is_word(text, "process") && !parse_switch(text, &on))
        return false;
    enum settings_reclaim switched = on ? RECLAIM_PROCESS : RECLAIM_OFF;
    *(enum settings_reclaim *)field = is_shared ? RECLAIM_SHARED : switched;
    return true;
}

static bool read_amount(const struct setting *setting, struct span text, struct amount *amount)
{
    text = in_own_words(setting, text);
    if (!setting->word || !parse_is_word(text, setting->word))
        return parse_amount(text, amount);
    *amount = (struct amount){.form = AMOUNT_WORD};
    return true;
}

/* "0:20G,1:50%". A device that is not named keeps what `amounts` has; none is named twice. */
static bool read_device_list(const struct setting *setting, struct span rest,
                             struct device_amounts *amounts)
{
    bool named[SETTINGS_MAX_DEVICES] = {false};
    for (bool more = true; more;) {
        struct span item = rest;
        struct span ordinal_text;
        unsigned ordinal;
        more = parse_split(&rest, ',', &item);
        if (!parse_split(&item, ':', &ordinal_text) ||
            !parse_count(ordinal_text, SETTINGS_MAX_DEVICES - 1, &ordinal) || named[ordinal] ||
            !read_amount(setting, item, &amounts->of[ordinal]))
            return false;
        named[ordinal] = true;
    }
    return true;
}

static bool read_device_sizes(const struct setting *setting, struct span text, void *field)
{
    struct device_amounts amounts = *(struct device_amounts *)field;
    struct amount for_all;
    if (read_amount(setting, text, &for_all)) {
        for (size_t i = 0; i < SETTINGS_MAX_DEVICES; i++)
            amounts.of[i] = for_all;
    } else if (!read_device_list(setting, text, &amounts)) {
        return false;
    }
    *(struct device_amounts *)field = amounts;
    return true;
}

static bool read_host_size(const struct setting *setting, struct span text, void *field)
{
    return read_amount(setting, text, field);
}

static bool read_rate(const struct setting *setting, struct span text, void *field)
{
    double rate = 0;
    struct amount share;
    if (!parse_decimal(text, &rate) && parse_amount(text, &share) && share.form == AMOUNT_PERCENT)
        rate = share.percent / 100;
    if (rate <= 0 || rate >= 1)
        return false;
    *(double *)field = rate;
    return true;
}

static bool read_retries(const struct setting *setting, struct span text, void *field)
{
    return parse_count(text, MOST_RETRIES, field);
}

static bool read_threads(const struct setting *setting, struct span text, void *field)
{
    if (!parse_is_word(text, setting->word))
        return parse_count(in_own_words(setting, text), MOST_COPY_THREADS, field);
    *(unsigned *)field = SETTINGS_AUTO_THREADS;
    return true;
}

static bool read_time(const struct setting *setting, struct span text, void *field)
{
    text = in_own_words(setting, text);
    if (!setting->word || !parse_is_word(text, setting->word))
        return parse_time(text, field);
    *(uint64_t *)field = SETTINGS_NEVER;
    return true;
}

static bool read_switch(const struct setting *setting, struct span text, void *field)
{
    return parse_switch(text, field);
}

static bool read_stats(const struct setting *setting, struct span text, void *field)
{
    bool on = false;
    bool is_auto = parse_is_word(text, setting->word);
    if (!is_auto && !parse_switch(text, &on))
        return false;
    enum settings_stats switched = on ? STATS_ON : STATS_OFF;
    *(enum settings_stats *)field = is_auto ? STATS_AUTO : switched;
    return true;
}

static bool read_detail(const struct setting *setting, struct span text, void *field)
{
    return read_either(text, "summary", "events", field);
}

static bool read_path(const struct setting *setting, struct span text, void *field)
{
    size_t length = parse_is_word(text, setting->word) || is_off(text) ? 0 : text.length;
    *(char *)mempcpy(field, text.start, length) = '\0';
    return true;
}

#define FIELD(name) offsetof(struct settings, name)
#define A_TIME "a time such as 500ms, 2s or 5m"
#define A_SIZE "a size such as 512M, 1.5G or 50%, or sizes by device such as 0:20G,1:50%"
#define A_SWITCH "on/off, 1/0, true/false or yes/no"

const struct setting settings_table[] = {
    {PREFIX "MODE", "pool", FIELD(mode), read_mode, "pool, fast, observe or off", NULL,
     .help = "pool; fast; observe, to count, limit and log only; or off"},
    {PREFIX "SEGMENTS", "ordinary", FIELD(maps_segments), read_segments, "ordinary or mapped", NULL,
     .help = "ordinary; or mapped, which is faster but refuses IPC", .fast = "mapped"},
    {PREFIX "LIMIT", "none", FIELD(limit), read_device_sizes, A_SIZE, "none",
     .help = "the most that a process may hold on each device", .unlimited = "none", .off = "none"},
    {PREFIX "INITIAL", "0", FIELD(initial), read_device_sizes, A_SIZE, NULL,
     .help = "a segment to take at first, and to keep"},
    {PREFIX "GROW", "2M", FIELD(grow), read_device_sizes, A_SIZE, NULL,
     .help = "the smallest segment for requests over 1 MiB"},
    {PREFIX "MAX_CACHED", "auto", FIELD(max_cached), read_device_sizes, A_SIZE, "auto",
     .help = "the cap on cached bytes", .unlimited = "100%"},
    {PREFIX "MAX_STRANDED", "auto", FIELD(max_stranded), read_device_sizes, A_SIZE, "auto",
     .help = "the most that splitting may cost, or unlimited", .unlimited = "100%"},
    {PREFIX "HEADROOM", "1G", FIELD(headroom), read_device_sizes, A_SIZE, NULL,
     .help = "how much of each card to keep free of cache", .off = "0"},
    {PREFIX "IDLE_RELEASE", "1s", FIELD(idle_release), read_time, A_TIME, "never",
     .help = "how long a segment stays cached, or never", .unlimited = "never", .off = "never"},
    {PREFIX "RETRY_RATE", "0.99", FIELD(retry_rate), read_rate,
     "a share above 0 and below 1, such as 0.99 or 99%", NULL,
     .help = "the share of a refused segment to ask for next"},
    {PREFIX "RETRY_COUNT", "10", FIELD(retry_count), read_retries, "a whole number from 0 to 1000",
     NULL, .help = "the most such steps"},
    {PREFIX "SPILL", "0", FIELD(spill), read_device_sizes, A_SIZE, NULL,
     .help = "host memory that may stand in for each full device", .off = "0"},
    {PREFIX "OOM_WAIT", "0", FIELD(oom_wait), read_time, A_TIME, "unlimited",
     .help = "how long a failing allocation keeps trying", .off = "0"},
    {PREFIX "RECLAIM", "process", FIELD(reclaim), read_reclaim, "process, shared or off", NULL,
     .help = "who may have PyTorch's and CuPy's caches: process, shared or off"},
    {PREFIX "FREE", "sync", FIELD(free), read_free, "sync or deferred", NULL,
     .help = "sync; or deferred, for frees that do not wait", .fast = "deferred"},
    {PREFIX "PINNED_MAX_CACHED", "1G", FIELD(pinned_max_cached), read_host_size,
     "a size such as 512M or 1.5G, or a share of host memory such as 5%", NULL,
     .help = "the cap on cached pinned host memory", .unlimited = "100%"},
    {PREFIX "COPY_THREADS", "auto", FIELD(copy_threads), read_threads,
     "a whole number from 0 to 64", "auto",
     .help = "threads that share each large copy of pageable memory", .off = "0"},
    {PREFIX "STATS", "auto", FIELD(stats), read_stats, A_SWITCH, "auto",
     .help = "auto explains an out-of-memory; on adds a summary at exit"},
    {PREFIX "TENSORS", "on", FIELD(tensors), read_switch, A_SWITCH, NULL,
     .help = "count PyTorch's tensors, and memory by Python line"},
    {PREFIX "LOG", "none", FIELD(log), read_path, "a path of at most 4095 bytes", "none",
     .help = "where to log; %p is the pid, %h the host, %r the rank"},
    {PREFIX "LOG_DETAIL", "events", FIELD(log_is_summary), read_detail, "events or summary", NULL,
     .help = "events, for each call; or summary, for a long job"},
    {PREFIX "LOG_COPIES", "on", FIELD(log_copies), read_switch, A_SWITCH, NULL,
     .help = "log each copy too, through CUPTI"},
    {PREFIX "CUPTI", "on", FIELD(cupti), read_switch, A_SWITCH, NULL,
     .help = "log API names, durations and copies too"},
    {PREFIX "STACKS", "off", FIELD(stacks), read_switch, A_SWITCH, NULL,
     .help = "log the Python lines and native frames that allocate"},
    {0},
};

_Static_assert(sizeof settings_table / sizeof *settings_table == SETTINGS_COUNT + 1,
               "each setting has room for its text");
_Static_assert(SETTINGS_COUNT <= 32, "and a bit in `given`");

const struct setting *settings_find(struct span name)
{
    for (const struct setting *setting = settings_table; setting->name; setting++)
        if (strlen(setting->name) == name.length && !memcmp(setting->name, name.start, name.length))
            return setting;
    return NULL;
}

bool settings_is_switch(const struct setting *setting)
{
    return setting->parse == read_switch || setting->parse == read_stats;
}

static bool apply(struct settings *settings, const struct setting *setting, struct span text)
{
    if (text.length > SETTINGS_LONGEST_VALUE ||
        !setting->parse(setting, text, (char *)settings + setting->offset))
        return false;
    *(char *)mempcpy(settings->texts[setting - settings_table], text.start, text.length) = '\0';
    return true;
}

bool settings_are_fast(const struct settings *settings)
{
    return parse_is_word(parse_span(settings_text(settings, settings_table)), "fast");
}

static bool was_given(const struct settings *settings, const struct setting *setting)
{
    return settings->given >> (setting - settings_table) & 1;
}

static bool may_spill(const struct settings *settings)
{
    for (size_t ordinal = 0; ordinal < SETTINGS_MAX_DEVICES; ordinal++)
        if (settings_bytes(settings->spill.of[ordinal], GIB, 0) > 0)
            return true;
    return false;
}

/* Only mapped memory can move, so spilling asks for it as fast mode does. */
static void apply_dependent_defaults(struct settings *settings)
{
    for (const struct setting *setting = settings_table; setting->name; setting++) {
        if (!setting->fast || was_given(settings, setting))
            continue;
        bool is_fast =
            settings_are_fast(settings) || (setting->parse == read_segments && may_spill(settings));
        apply(settings, setting, parse_span(is_fast ? setting->fast : setting->default_value));
    }
}

/*
 * The first pass only tries the value, so that a bad one changes nothing. The last goes on top of
 * the default, which is what the devices that a list leaves out are to have.
 */
bool settings_set(struct settings *settings, const struct setting *setting, struct span value)
{
    value = parse_trim(value);
    if (value.length > 0 && !apply(settings, setting, value))
        return false;
    apply(settings, setting, parse_span(setting->default_value));
    uint32_t bit = 1U << (setting - settings_table);
    bool is_given = value.length > 0 && apply(settings, setting, value);
    settings->given = is_given ? settings->given | bit : settings->given & ~bit;
    apply_dependent_defaults(settings);
    return true;
}

bool settings_is_given(const struct settings *settings, const char *name)
{
    return was_given(settings, settings_find(parse_span(name)));
}

const char *settings_text(const struct settings *settings, const struct setting *setting)
{
    return settings->texts[setting - settings_table];
}

void settings_add_expected(struct message *message, const struct setting *setting)
{
    message_add(message, "expected ");
    if (setting->word)
        message_add(message, "%s, ", setting->word);
    message_add(message, "%s", setting->accepts);
}

/* What is said before and after a bad variable depends on whether the program goes on. */
struct complaints {
    void (*complain)(struct message *line);
    bool goes_on;
};

static void add_bad_name(struct message *problem, struct span name)
{
    message_add_user_text(problem, name.start, name.length);
    message_add(problem, ": no such setting; " PREFIX " can be followed by");
    for (const struct setting *setting = settings_table; setting->name; setting++)
        message_add(problem, " %s%s", setting->name + strlen(PREFIX), setting[1].name ? "," : "");
}

static void add_bad_value(struct message *problem, const struct setting *setting, struct span value)
{
    message_add(problem, "%s=\"", setting->name);
    message_add_user_text(problem, value.start, value.length);
    message_add(problem, "\": ");
    settings_add_expected(problem, setting);
}

/* A size with no unit is in bytes, and so few were surely meant as MiB or GiB. */
static void hint_at_unit(const struct setting *setting, struct span rest,
                         struct complaints complaints)
{
    if (setting->parse != read_device_sizes && setting->parse != read_host_size)
        return;
    for (bool more = true; more;) {
        struct span item = rest;
        unsigned bytes = 0;
        more = parse_split(&rest, ',', &item);
        parse_split(&item, ':', &(struct span){0});
        if (!parse_count(item, MIB - 1, &bytes) || bytes == 0)
            continue;
        struct message hint = {0};
        message_line(&hint, "%s: %u means %u %s; for more, add a unit, as in %uM or %uG",
                     setting->name, bytes, PLURAL(bytes, "byte", "bytes"), bytes, bytes);
        complaints.complain(&hint);
        return;
    }
}

static bool take_variable(struct settings *settings, struct span value,
                          struct complaints complaints)
{
    struct span name;
    if (!parse_split(&value, '=', &name))
        return true;
    const struct setting *setting = settings_find(name);
    if (setting && settings_set(settings, setting, value)) {
        /* The library will give it for a command that only passes the setting on. */
        if (complaints.goes_on)
            hint_at_unit(setting, value, complaints);
        return true;
    }

    struct message problem = {0};
    message_line(&problem, "%s", complaints.goes_on ? "ignoring " : "");
    if (setting)
        add_bad_value(&problem, setting, value);
    else
        add_bad_name(&problem, name);
    if (setting && complaints.goes_on)
        message_add(&problem, "; using %s", settings_text(settings, setting));
    complaints.complain(&problem);
    return false;
}

static bool take_all(struct settings *settings, char *const *environment,
                     struct complaints complaints)
{
    bool all_good = true;
    /* The mode first, which decides defaults. clearenv() leaves a null environment. */
    for (int pass = 0; pass < 2; pass++)
        for (char *const *each = environment; each && *each; each++)
            if (text_starts_with_any(*each, ANY_OF(PREFIX)) &&
                text_starts_with_any(*each, ANY_OF(PREFIX "MODE=")) == (pass == 0))
                all_good &= take_variable(settings, parse_span(*each), complaints);
    return all_good;
}

void settings_reset(struct settings *settings)
{
    memset(settings, 0, sizeof *settings);
    for (const struct setting *setting = settings_table; setting->name; setting++)
        apply(settings, setting, parse_span(setting->default_value));
}

void settings_read(struct settings *settings, char *const *environment,
                   void (*complain)(struct message *line))
{
    settings_reset(settings);
    take_all(settings, environment, (struct complaints){complain, .goes_on = true});
}

bool settings_take_strictly(struct settings *settings, char *const *environment,
                            void (*complain)(struct message *line))
{
    return take_all(settings, environment, (struct complaints){complain, .goes_on = false});
}

size_t settings_bytes(struct amount amount, size_t whole, size_t word_value)
{
    if (amount.form == AMOUNT_PERCENT)
        return (size_t)((double)whole * amount.percent / 100);
    return amount.form == AMOUNT_WORD ? word_value : amount.bytes;
}
