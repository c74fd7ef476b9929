#include "cli/launch/supervise.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/common/host.h"

enum {
    CANNOT_RUN = 126,
    NOT_FOUND = 127,
    KILLED_BY = 128
};

int supervise_exec(char **command)
{
    execvp(command[0], command);
    int status = errno == ENOENT ? NOT_FOUND : CANNOT_RUN;
    host_complain_of_file(command[0]);
    return status;
}

/* Those that stop a job keep their effect on us, or the shell would not see it stop. */
static sigset_t signals_to_pass_on(void)
{
    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGTSTP);
    sigdelset(&signals, SIGTTIN);
    sigdelset(&signals, SIGTTOU);
    return signals;
}

/* The terminal signals the whole group, but for a hang-up, which goes to the session's leader. */
static bool child_has_it_too(const siginfo_t *info, pid_t child)
{
    if (info->si_code == SI_KERNEL)
        return info->si_signo != SIGALRM && (info->si_signo != SIGHUP || getsid(0) != getpid());
    return info->si_pid == child;
}

int supervise_child(char **command)
{
    sigset_t signals = signals_to_pass_on();
    sigset_t mask_before;
    pid_t parent = getpid();
    sigprocmask(SIG_BLOCK, &signals, &mask_before);
    /* Ignored, it would take the child's status away. */
    sighandler_t on_child_before = signal(SIGCHLD, SIG_DFL);
    fflush(stdout);
    pid_t child = fork();
    if (child < 0) {
        host_complain_of_file(command[0]);
        return W_EXITCODE(CANNOT_RUN, 0);
    }
    if (child == 0) {
        /* SIGKILL cannot be passed on in any other way. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        signal(SIGCHLD, on_child_before);
        sigprocmask(SIG_SETMASK, &mask_before, NULL);
        _exit(getppid() == parent ? supervise_exec(command) : KILLED_BY + SIGKILL);
    }

    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t info;
        if (sigwaitinfo(&signals, &info) > 0 && info.si_signo != SIGCHLD &&
            !child_has_it_too(&info, child))
            kill(child, info.si_signo);
    }
    return status;
}

bool supervise_could_not_start(int status)
{
    return status == W_EXITCODE(CANNOT_RUN, 0) || status == W_EXITCODE(NOT_FOUND, 0);
}

int supervise_end_alike(int status)
{
    if (!WIFSIGNALED(status))
        return WEXITSTATUS(status);
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    prctl(PR_SET_DUMPABLE, 0); /* our core would replace the program's */
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    return KILLED_BY + WTERMSIG(status);
}
