#include "profile/log/writer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/thread.h"
#include "profile/log/file.h"
#include "profile/log/file_list.h"
#include "profile/log/json_line.h"
#include "profile/log/queue.h"

#define WRITE_INTERVAL (100 * MILLISECOND)
#define TIMEOUT (2 * SECOND)
#define TIMEOUT_AT_EXIT (10 * SECOND)
#define POLL_INTERVAL (50 * MICROSECOND)
#define LARGE_LOG 1000000000

enum {
    BYTES_A_WRITE = 64 << 10
};

static const struct settings *_Atomic settings;
static struct log_file file;
static char buffer[EVENT_LONGEST_LINE];
static struct text lines;
static struct batch batch;
static uint64_t bytes_written;

static pid_t writer_pid; /* the child of a raw clone or a vfork has our memory, and no writer */
static atomic_bool writer_runs;
static _Atomic queue_ticket written;
static _Atomic uint64_t writing_since; /* 0 between writes */

static void complain(const char *what, const char *why)
{
    struct message message = {0};
    message_line(&message, "%s: %s: ", what, why);
    message_add_path(&message, file.path);
    message_send(&message);
}

/* The writer. */

static int write_lines(size_t length)
{
    if (length == 0)
        return 0;
    writing_since = clock_now();
    int error = log_file_write(&file, buffer, length);
    writing_since = 0;
    bytes_written += length;
    if (bytes_written > LARGE_LOG && !settings->log_is_summary)
        MESSAGE_ONCE("the log has passed 1 GB. For a long job, GPUPOOL_LOG_DETAIL=summary keeps it "
                     "under 50 MB a week.");
    lines.length -= length;
    memmove(buffer, buffer + length, lines.length);
    return error;
}

static int write_batch(void)
{
    /* Others may be writing to the same pipe, which keeps only so much in one piece. */
    size_t most = file.is_own ? BYTES_A_WRITE : PIPE_BUF;
    for (size_t i = 0; i < batch.count; i++) {
        size_t before = lines.length;
        json_line_add_event(&lines, &batch.events[i]);
        int error = lines.length > most ? write_lines(before) : 0;
        if (error)
            return error;
    }
    return write_lines(lines.length);
}

static void *write_log(void *unused)
{
    pthread_setname_np(pthread_self(), "gpupool-log");
    int error = write_lines(lines.length);
    for (bool more = true; more && !error;) {
        more = queue_take(&batch, WRITE_INTERVAL);
        error = write_batch();
        if (!error && more)
            written = batch.last;
    }
    queue_close();
    if (error || queue_overflowed())
        complain("the program goes on, but the log ends early",
                 error ? strerror(error) : "no room for the events that wait to be written");
    writer_runs = false;
    return NULL;
}

/* Those who wait for it. */

static bool writer_advances(uint64_t timeout)
{
    uint64_t since = writing_since;
    return writer_runs && getpid() == writer_pid && (since == 0 || clock_now() - since < timeout);
}

void writer_flush(void)
{
    ASSERT_MAY_BLOCK();
    if (!queue_is_open() || getpid() != writer_pid)
        return;
    queue_ticket last = queue_hurry();
    while (written < last && writer_advances(TIMEOUT))
        clock_sleep(POLL_INTERVAL);
}

void writer_keep_up(void)
{
    ASSERT_MAY_BLOCK();
    while (queue_is_long() && writer_advances(TIMEOUT))
        clock_sleep(POLL_INTERVAL);
}

/* The start and the end. */

/* Closed, so that the reader of a pipe does not wait for the child. */
static void in_forked_child(bool shares_descriptors)
{
    queue_close();
    writer_runs = false;
    if (!shares_descriptors)
        log_file_close(&file);
}

static void open_log(void)
{
    static struct fork_handlers handlers = {.in_child = in_forked_child};
    int error = log_file_open(&file, settings->log);
    if (!error && !fork_add_handlers(&handlers))
        error = ENOMEM;
    if (error) {
        complain("the program goes on with no log", strerror(error));
        return;
    }
    if (file.is_own)
        file_list_note_log(file.path);
    lines = TEXT_IN(buffer);
    json_line_add_start(&lines, settings, false);
    writer_pid = getpid();
    at_quick_exit(writer_flush);
    writer_runs = true;
    queue_open(settings->log_is_summary);
}

void writer_start(const struct settings *given)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static atomic_flag thread_started = ATOMIC_FLAG_INIT;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    settings = given;
    pthread_once(&once, open_log);
    /* Outside the once: some glibcs take the loader's lock to start a thread. */
    if (!atomic_flag_test_and_set(&thread_started) && writer_runs &&
        !thread_start(write_log, NULL)) {
        queue_close();
        writer_runs = false;
        complain("the program goes on with no log", "cannot start a thread");
    }
    pthread_setcancelstate(cancel_state, NULL);
}

void writer_end(int status)
{
    if (!writer_runs || getpid() != writer_pid)
        return;
    if (!queue_close_with(&(struct event){.type = EVENT_END, .status = (uint32_t)status & 0xff}) &&
        queue_is_open())
        return;
    while (writer_advances(TIMEOUT_AT_EXIT))
        clock_sleep(POLL_INTERVAL);
    if (writer_runs)
        complain("the log ends early", "nothing reads or stores what is written");
    else
        file_list_print_hint();
}

static void end_log(int status, void *unused)
{
    writer_end(status);
}

/* A handler registered now runs after every destructor, and so after their frees. */
__attribute__((destructor)) static void end_log_last(void)
{
    if (writer_runs)
        on_exit(end_log, NULL);
}
