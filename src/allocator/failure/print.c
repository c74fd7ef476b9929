#include "allocator/failure/print.h"

#include <unistd.h>

#include "allocator/device/process.h"
#include "allocator/failure/record.h"
#include "base/hash.h"
#include "profile/live/watch.h"
#include "profile/log/identity.h"
#include "profile/verdict/wording.h"

#define MARGIN "gpupool:   "

enum {
    MOST_CAUSES = 32
};

/* Static, because the thread may have little stack, or be in a signal's handler. */
static char buffer[VERDICT_LONGEST_TEXT];

static void start_title(struct message *line, const struct failure_record *failure,
                        const char *title)
{
    unsigned rank;
    message_line(line, "%s on device %d (%s), pid %d", title, failure->device->ordinal,
                 failure->device->name, getpid());
    if (identity_rank(&rank))
        message_add(line, ", rank %u", rank);
}

static void send(const struct text *text)
{
    if (process_settings()->stats != STATS_OFF)
        message_send_lines(text->start, text->length);
}

void print_verdict(const struct failure_record *failure, const char *title)
{
    struct message line = {0};
    struct text text = TEXT_IN(buffer);
    start_title(&line, failure, title);
    text_format(&text, "%s\n", line.text);
    wording_add_verdict(&text, MARGIN, &failure->shortage);
    if (failure->has_attempt && !watch_has(WATCH_LIVE)) {
        line.length = 0;
        message_line(&line, "  gpupool tried ");
        record_add_ladder(&line, &failure->attempt);
        text_format(&text, "%s.\n", line.text);
    }
    send(&text);
}

/* A cause is known by its first phrase, which has no figures. */
static bool is_new_cause(const struct verdict *verdict)
{
    static unsigned told[MOST_CAUSES];
    static size_t count;
    unsigned hash = hash_bytes(verdict->why, strcspn(verdict->why, ".,0123456789"));
    for (size_t i = 0; i < count; i++)
        if (told[i] == hash)
            return false;
    if (count == MOST_CAUSES)
        return false;
    told[count++] = hash;
    return true;
}

void print_cause_if_new(const struct failure_record *failure)
{
    struct message line = {0};
    struct text text = TEXT_IN(buffer);
    struct verdict verdict;
    verdict_judge(&failure->shortage, &verdict);
    start_title(&line, failure, "the program caught an out-of-memory");
    text_format(&text, "%s. ", line.text);
    wording_add_conclusion(&text, MARGIN, &failure->shortage, &verdict);
    if (is_new_cause(&verdict))
        send(&text);
}
