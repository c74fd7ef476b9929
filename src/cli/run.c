/* gpupool run. It becomes the program, or with a log stays as its parent to say what comes next. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/common/host.h"
#include "cli/launch/library.h"
#include "cli/launch/scratch.h"
#include "cli/launch/supervise.h"
#include "cli/status/last_state.h"
#include "profile/log/file.h"
#include "profile/log/file_list.h"

/* So that every process of the job logs to the user's folder, wherever it has moved. */
static void anchor_log(const char *pattern)
{
    OWNED char *folder = realpath(".", NULL);
    char path[2 * (SETTINGS_LONGEST_VALUE + 1)];
    struct text text = TEXT_IN(path);
    if (pattern[0] == '/' || !folder)
        return;
    for (const char *letter = folder; *letter; letter++)
        text_add_bytes(&text, *letter == '%' ? "%%" : letter, *letter == '%' ? 2 : 1);
    text_add(&text, "/");
    text_add(&text, pattern);
    if (text.length <= SETTINGS_LONGEST_VALUE)
        setenv("GPUPOOL_LOG", text_end(&text), true);
}

static const char *from_here(const char *path, const char *folder)
{
    size_t length = folder ? strlen(folder) : 0;
    bool is_below = length > 0 && strncmp(path, folder, length) == 0 && path[length] == '/';
    return is_below && path[length + 1] != '-' ? path + length + 1 : path;
}

/* Prints the command that reads the listed logs. Gives how many entries the list has. */
static size_t name_logs(FILE *list, size_t *logs)
{
    OWNED char *folder = realpath(".", NULL);
    char *path = NULL;
    size_t capacity = 0;
    size_t entries = 0;
    for (; getdelim(&path, &capacity, '\0', list) > 0; entries++) {
        if (!path[0])
            continue;
        OWNED char *word = host_escaped(text_add_shell_word, parse_span(from_here(path, folder)));
        fprintf(stderr, "%s %s", (*logs)++ ? "" : "gpupool: to read the log: gpupool report", word);
    }
    free(path);
    return entries;
}

static void tell_next_step(const char *list_path, int status)
{
    size_t logs = 0;
    setlinebuf(stderr); /* one write, since a launcher may merge many ranks' lines */
    FILE *list = fopen(list_path, "re");
    if (!list)
        return;
    bool saw_cuda = name_logs(list, &logs) > 0;
    fclose(list);
    if (logs > 0)
        fputc('\n', stderr);
    else if (saw_cuda)
        MESSAGE("CUDA was used, but there is no new log file to name");
    else if (!supervise_could_not_start(status))
        MESSAGE("no CUDA call was seen on this host, so there is no log; try gpupool doctor");
}

/* `mark` is NULL where nothing is to be said of a job that is killed. */
static int run_as_parent(char **command, const char *mark)
{
    int status = supervise_child(command);
    if (mark)
        last_state_print(mark, WIFSIGNALED(status) ? WTERMSIG(status) : 0);
    return status;
}

/* A container's first process takes all others with it, so there no watcher could outlive it. */
static int run_unlogged(char **command, const char *mark)
{
    if (mark && getpid() == 1)
        return supervise_end_alike(run_as_parent(command, mark));
    if (mark)
        last_state_watch(mark);
    return supervise_exec(command);
}

static int run_logged(char **command, const char *mark)
{
    OWNED char *list = scratch_file();
    if (!list || setenv(FILE_LIST_VARIABLE, list, true) != 0)
        return run_unlogged(command, mark);
    int status = run_as_parent(command, mark);
    tell_next_step(list, status);
    unlink(list);
    return supervise_end_alike(status);
}

static int run(char **command, size_t count)
{
    static struct settings settings;
    if (count == 0)
        return options_misuse(&command_run, "there is no command to run");
    settings_reset(&settings);
    if (!options_take_settings(&settings))
        return EXIT_USAGE;
    if (!library_preload())
        return EXIT_FAILURE;
    if (settings.log[0] && settings.mode == MODE_OFF)
        MESSAGE("there will be no log, because the mode is off; observe logs without pooling");
    bool speaks = settings.mode != MODE_OFF && settings.stats != STATS_OFF;
    OWNED char *mark = speaks ? last_state_mark_job() : NULL;
    if (!settings.log[0] || settings.mode == MODE_OFF)
        return run_unlogged(command, mark);
    int error = log_file_check(settings.log);
    if (error) {
        host_complain_of("nothing was run; cannot write the log", settings.log, strerror(error));
        return EXIT_FAILURE;
    }
    anchor_log(settings.log);
    return run_logged(command, mark);
}

static bool any_setting(const struct setting *setting)
{
    return true;
}

const struct command command_run = {
    "run", "[--] COMMAND [ARGUMENT...]", "Run a program with the library preloaded.",
    run,   .takes_setting = any_setting, .ends_at_first_operand = true};
