/*
 * Where the file system allows, the draft has no name until it is whole, so even SIGKILL leaves
 * nothing. Elsewhere, as on NFS, it is removed by the signals that would end us, and at exit.
 */
#include "cli/common/draft.h"

#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/common/host.h"

static char *place;
static char *name;
static volatile sig_atomic_t has_name;
static int nameless = -1;

static void remove_name(void)
{
    if (has_name)
        unlink(name);
    has_name = false;
}

static void end_by(int signal)
{
    remove_name();
    raise(signal);
}

static void watch_for_the_end(void)
{
    static const int signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                                  SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
    const struct sigaction once = {.sa_handler = end_by, .sa_flags = SA_RESETHAND};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        struct sigaction before;
        if (sigaction(signals[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(signals[i], &once, NULL);
    }
    atexit(remove_name);
}

/* It can be given a name only through /proc. */
static int open_nameless(void)
{
    OWNED char *copy = host_format("%s", place);
    return access("/proc/self/fd", X_OK) == 0
               ? open(dirname(copy), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666)
               : -1;
}

int draft_begin(const char *wanted)
{
    place = host_copy(wanted);
    name = host_format("%s.%d.part", place, getpid());
    watch_for_the_end();
    nameless = open_nameless();
    if (nameless >= 0)
        return fcntl(nameless, F_DUPFD_CLOEXEC, 0);
    int descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    has_name = descriptor >= 0;
    return descriptor;
}

/* A link cannot replace a file, so it too is made beside the place. */
bool draft_publish(void)
{
    OWNED char *through = host_format("/proc/self/fd/%d", nameless);
    if (nameless >= 0)
        has_name = linkat(AT_FDCWD, through, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    if (!has_name || rename(name, place) != 0)
        return false;
    has_name = false;
    return true;
}

void draft_end(void)
{
    remove_name();
    if (nameless >= 0)
        close(nameless);
    nameless = -1;
    free(place);
    free(name);
    place = name = NULL;
}
