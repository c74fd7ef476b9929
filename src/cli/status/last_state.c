#include "cli/status/last_state.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/shared_folder.h"
#include "cli/analysis/shortage.h"
#include "cli/common/host.h"
#include "cli/common/proc.h"
#include "cli/common/words.h"
#include "cli/status/rows.h"
#include "profile/verdict/wording.h"

#define MARGIN "gpupool:   "
#define POLL_INTERVAL (20 * MILLISECOND)

enum {
    MOST_ROWS = 2
};

char *last_state_mark_job(void)
{
    char *mark = host_format("%d-%llx", getpid(), (unsigned long long)clock_now());
    host_require(setenv(SHARED_RUN_VARIABLE, mark, true) == 0);
    return mark;
}

static void add_largest_lines(struct text *text, const struct status_row *row)
{
    struct snapshot snapshot = {0};
    shortage_add_lines(&snapshot, row->account, &row->account->samples.present);
    const struct holder_row *growing = &row->account->samples.growing;
    struct holder_rows *lines = &snapshot.rows[ROLE_LINE];
    for (size_t i = 0; growing->name && i < lines->count; i++) {
        if (strcmp(lines->of[i].name, growing->name) != 0)
            continue;
        lines->of[i].growth = growing->growth;
        lines->of[i].steps = growing->steps;
    }
    wording_add_lines(text, MARGIN, "By line", &snapshot, row->in_use);
}

static void print_row(const struct status_row *row, int signal)
{
    static char buffer[2 * VERDICT_LONGEST_TEXT];
    const struct account *account = row->account;
    struct text text = TEXT_IN(buffer);
    text_format(&text, "gpupool: %s %s%s. Its last known state on device %u, after %s:\n",
                row->origin->label, signal ? "died of a signal: " : "was killed or crashed",
                signal ? strsignal(signal) : "", account->device,
                TIME_TEXT(account->process->duration));
    text_format(&text, MARGIN "%s in use, and %s at the peak; ", SIZE_TEXT(row->in_use),
                SIZE_TEXT(row->peak));
    if (tensors_are_seen(&account->tensors))
        text_format(&text, "%s free in PyTorch's cache; ", SIZE_TEXT(row->framework_cached));
    if (account->spill.size > 0)
        text_format(&text, "%s spilled to host memory; ", SIZE_TEXT(account->spill.size));
    text_format(&text, "%s in gpupool's cache; %s %s.\n", SIZE_TEXT(row->pool_cached),
                COUNT_OF(account->failures.count, "failure", "failures"));
    if (account->failures.open_count > 0) {
        struct shortage shortage = shortage_of(account);
        text_add(&text, MARGIN "It had run out of memory.\n");
        wording_add_verdict(&text, MARGIN, &shortage);
    } else {
        add_largest_lines(&text, row);
    }
    message_send_lines(text.start, text.length);
}

/* A launcher kills every rank once one has failed, and that one matters most. */
static int most_telling_first(const void *first, const void *second)
{
    const struct status_row *a = first;
    const struct status_row *b = second;
    int order =
        size_compare(b->account->failures.open_count > 0, a->account->failures.open_count > 0);
    return order ? order : size_compare(b->in_use, a->in_use);
}

static bool is_marked(const struct status *status, const char *mark)
{
    const char *run = status_process(status)->run;
    return run && strcmp(run, mark) == 0;
}

void last_state_print(const char *mark, int signal)
{
    struct statuses dead = statuses_read(false);
    struct statuses ours = {.folder = dead.folder};
    for (size_t i = 0; i < dead.count; i++)
        if (is_marked(&dead.of[i], mark) && unlinkat(dead.folder, dead.of[i].name, 0) == 0)
            *HOST_APPEND(ours.of, ours.count) = dead.of[i];
    struct status_rows rows = rows_of(&ours);
    if (rows.of)
        qsort(rows.of, rows.count, sizeof *rows.of, most_telling_first);
    for (size_t i = 0; rows.of && i < rows.count && i < MOST_ROWS; i++)
        print_row(&rows.of[i], ours.count == 1 ? signal : 0);
    if (rows.count > MOST_ROWS)
        MESSAGE("%zu more of the job's processes and devices had no more in use",
                rows.count - MOST_ROWS);
    rows_clear(&rows);
    free(ours.of);
    statuses_clear(&dead);
}

/* Or whoever waits for the end of one of the job's pipes would wait for us. */
static void close_all_but_standard_error(void)
{
    DIR *listing = opendir("/proc/self/fd");
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        unsigned file;
        if (parse_count(parse_span(entry->d_name), INT_MAX, &file) && file != STDERR_FILENO &&
            (int)file != dirfd(listing))
            close((int)file);
    }
    if (listing)
        closedir(listing);
}

static bool any_runs_on(const char *mark)
{
    struct statuses living = statuses_read(true);
    bool any = false;
    for (size_t i = 0; i < living.count; i++)
        any |= is_marked(&living.of[i], mark);
    statuses_clear(&living);
    return any;
}

/* The descriptor is readable once the process has ended. Linux before 5.3 gives none. */
static void await_end(unsigned pid, struct proc_state at_first)
{
    enum {
        PIDFD_OPEN = 434, /* on every architecture; older headers lack it */
        MILLISECONDS_BETWEEN_LOOKS = 500
    };
    struct pollfd end = {(int)syscall(PIDFD_OPEN, pid, 0), .events = POLLIN};
    for (struct proc_state now; (now = proc_state_of(pid)).runs && now.started == at_first.started;)
        if (poll(&end, 1, end.fd < 0 ? MILLISECONDS_BETWEEN_LOOKS : -1) > 0)
            return;
}

/* In a session of its own, which a signal to the job's whole group does not reach. */
static _Noreturn void watch(unsigned pid, struct proc_state at_first, const char *mark)
{
    setsid();
    prctl(PR_SET_NAME, "gpupool-watch");
    close_all_but_standard_error();
    await_end(pid, at_first);
    /* A launcher that is killed with its whole group goes sooner than a process with a GPU. */
    for (uint64_t end = clock_now() + 3 * SECOND; any_runs_on(mark) && clock_now() < end;)
        clock_sleep(POLL_INTERVAL);
    last_state_print(mark, 0);
    _exit(0);
}

void last_state_watch(const char *mark)
{
    unsigned pid = (unsigned)getpid();
    struct proc_state state = proc_state_of(pid);
    /* A /proc from another pid namespace would tell of another process. */
    pid_t child = state.runs && state.parent == (unsigned)getppid() ? fork() : -1;
    if (child == 0 && fork() == 0)
        watch(pid, state, mark);
    if (child == 0)
        _exit(0);
    if (child > 0)
        waitpid(child, NULL, 0);
}
