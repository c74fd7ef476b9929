/* glibc's ways to copy, replace or end a process that run none of its handlers. */
#include <dlfcn.h>
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "allocator/failure/announce.h"
#include "allocator/status/status_file.h"
#include "base/fork.h"
#include "driver/libc_dlsym.h"
#include "profile/log/writer.h"

/* Not in the headers of every glibc that we build with. */
// NOLINTBEGIN(readability-redundant-declaration)
pid_t _Fork(void);
int execveat(int folder, const char *path, char *const words[], char *const variables[], int flags);
// NOLINTEND(readability-redundant-declaration)

#define HOOKED(X) \
    X(_exit)      \
    X(_Fork) X(clone) X(kill) X(execv) X(execve) X(execveat) X(execvp) X(execvpe) X(fexecve)

// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-reserved-identifier): glibc's names, declared
#define MEMBER(name) typeof(name) *_Atomic name;
static struct {
    HOOKED(MEMBER)
    atomic_bool are_found;
} next;
// NOLINTEND(bugprone-macro-parentheses,bugprone-reserved-identifier)

/* Beforehand, because neither a signal's handler nor the child of a vfork may call the loader. */
__attribute__((constructor)) static void find_next(void)
{
#define FIND(name) next.name = libc_dlsym()(RTLD_NEXT, #name);
    HOOKED(FIND)
    dlerror();
    next.are_found = true;
}

/* NULL where glibc is too old to have it. Another library's constructor may come before ours. */
#define NEXT(name) (next.are_found ? next.name : (find_next(), next.name))

/* Ending. Forked workers mostly end by these. */

void _exit(int status)
{
    announce_at_abrupt_exit(status);
    status_file_remove();
    status_file_remove_killed(status);
    writer_end(status);
    if (next._exit)
        next._exit(status);
    for (;;)
        syscall(SYS_exit_group, status);
}

void _Exit(int status)
{
    _exit(status);
}

int kill(pid_t pid, int signal)
{
    int result = NEXT(kill) ? next.kill(pid, signal) : (int)syscall(SYS_kill, pid, signal);
    if (result == 0 && (signal == SIGTERM || signal == SIGKILL))
        status_file_note_kill(pid);
    return result;
}

/* Copying. */

pid_t _Fork(void)
{
    if (!NEXT(_Fork))
        return fork();
    fork_run_before();
    pid_t child = next._Fork();
    if (child == 0)
        fork_run_in_child(false);
    else
        fork_run_in_parent();
    return child;
}

struct child_start {
    int (*run)(void *argument);
    void *argument;
    int flags;
};

static int start_child(void *data)
{
    const struct child_start *start = data;
    fork_run_in_child(start->flags & CLONE_FILES);
    return start->run(start->argument);
}

/* The kernel reads the last three only where the flags say so, and glibc passes them on as blindly.
 */
int clone(int (*run)(void *argument), void *stack, int flags, void *argument, ...)
{
    va_list rest;
    va_start(rest, argument);
    void *parent_id = va_arg(rest, void *);
    void *storage = va_arg(rest, void *);
    void *child_id = va_arg(rest, void *);
    va_end(rest);
    if (!NEXT(clone))
        return (errno = ENOSYS, -1);
    if (flags & CLONE_VM || !run)
        return next.clone(run, stack, flags, argument, parent_id, storage, child_id);
    struct child_start start = {run, argument, flags};
    fork_run_before();
    int child = next.clone(start_child, stack, flags, &start, parent_id, storage, child_id);
    fork_run_in_parent();
    return child;
}

/* Replacing. The process goes on as before where that fails. */

#define EXEC(name, ...)                                                          \
    ({                                                                           \
        writer_flush();                                                          \
        bool had_status = status_file_remove();                                  \
        int result = NEXT(name) ? next.name(__VA_ARGS__) : (errno = ENOSYS, -1); \
        if (had_status)                                                          \
            status_file_resume();                                                \
        result;                                                                  \
    })

int execv(const char *path, char *const words[])
{
    return EXEC(execv, path, words);
}

int execve(const char *path, char *const words[], char *const variables[])
{
    return EXEC(execve, path, words, variables);
}

int execveat(int folder, const char *path, char *const words[], char *const variables[], int flags)
{
    return EXEC(execveat, folder, path, words, variables, flags);
}

int execvp(const char *name, char *const words[])
{
    return EXEC(execvp, name, words);
}

int execvpe(const char *name, char *const words[], char *const variables[])
{
    return EXEC(execvpe, name, words, variables);
}

int fexecve(int file, char *const words[], char *const variables[])
{
    return EXEC(fexecve, file, words, variables);
}

enum listed_form {
    FORM_EXECL,
    FORM_EXECLE,
    FORM_EXECLP
};

static int exec_listed(enum listed_form form, const char *path, const char *first, va_list rest)
{
    size_t count = 1;
    va_list counted;
    va_copy(counted, rest);
    while (va_arg(counted, char *))
        count++;
    va_end(counted);
    char **words = (char **)__builtin_alloca((count + 1) * sizeof *words);
    words[0] = (char *)first;
    for (size_t i = 1; i <= count; i++)
        words[i] = va_arg(rest, char *);
    if (form == FORM_EXECLP)
        return execvp(path, words);
    return execve(path, words, form == FORM_EXECLE ? va_arg(rest, char **) : environ);
}

#define DEFINE_LISTED(name, form)                          \
    int name(const char *path, const char *first, ...)     \
    {                                                      \
        va_list rest;                                      \
        va_start(rest, first);                             \
        int result = exec_listed(form, path, first, rest); \
        va_end(rest);                                      \
        return result;                                     \
    }

DEFINE_LISTED(execl, FORM_EXECL)
DEFINE_LISTED(execle, FORM_EXECLE)
DEFINE_LISTED(execlp, FORM_EXECLP)
