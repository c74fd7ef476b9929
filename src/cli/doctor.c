/* gpupool doctor. It runs a small CUDA program under the library, and reads its log. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/analysis/job.h"
#include "cli/commands.h"
#include "cli/common/host.h"
#include "cli/launch/library.h"
#include "cli/launch/probe.h"
#include "cli/launch/scratch.h"
#include "cli/launch/supervise.h"
#include "profile/log/file_list.h"

#define IS_PROBE "_GPUPOOL_DOCTOR_PROBE"

static bool run_probe(const char *log)
{
    char *command[] = {"/proc/self/exe", "doctor", NULL};
    if (!library_preload() || setenv(IS_PROBE, "1", true) != 0 ||
        setenv("GPUPOOL_LOG", log, true) != 0 || setenv(FILE_LIST_VARIABLE, "/dev/null", true) != 0)
        return false;
    int status = supervise_child(command);
    if (WIFSIGNALED(status))
        probe_tell(false, "the test program died: %s", strsignal(WTERMSIG(status)));
    return status == 0;
}

static bool check_pool(const struct job *job)
{
    const struct process *process = &job->processes[0];
    bool seen = job->card_count > 0;
    bool reused = seen;
    for (size_t i = 0; i < job->account_count; i++) {
        seen &= job->accounts[i]->allocations == 2;
        reused &= job->accounts[i]->hits > 0;
    }
    if (!seen)
        return probe_tell(false, "pool: the library did not see each allocation once");
    probe_tell(true, "pool: the library saw each allocation, and %s",
               reused ? "reused the freed block" : "under these settings reused nothing");
    if (process->cupti == STATE_ON)
        probe_tell(true, "CUPTI: logs will have API names, durations and copies");
    else
        printf("%-8sCUPTI: %s, so logs will lack API names, durations and copies\n", "note",
               event_state_words[process->cupti]);
    return true;
}

static bool check_log(const char *log)
{
    struct job job = {0};
    if (access(log, F_OK) != 0)
        return probe_tell(false, "pool: the library saw no CUDA call");
    bool good = job_read(&job, lines_open(log));
    job_finish(&job);
    good = good && check_pool(&job);
    job_clear(&job);
    return good;
}

static int doctor(char **operands, size_t count)
{
    static struct settings settings;
    if (getenv(IS_PROBE))
        return probe_driver() ? EXIT_SUCCESS : EXIT_FAILURE;

    OWNED char *library = library_find();
    bool good = probe_tell(library, "library: %s", library ? library : "not found");
    settings_reset(&settings);
    if (!options_take_settings(&settings))
        good = probe_tell(false, "settings: a GPUPOOL_ variable is wrong");
    else if (settings.mode == MODE_OFF)
        good = probe_tell(false, "settings: GPUPOOL_MODE is off, so the library will do nothing");
    OWNED char *stem = good ? scratch_file() : NULL;
    if (!stem)
        return EXIT_FAILURE;
    OWNED char *log = host_format("%s.jsonl", stem);
    good = run_probe(log) && check_log(log);
    unlink(log);
    unlink(stem);
    return good ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_doctor = {
    "doctor", "", "Check this machine, with a real allocation on each GPU.", .run = doctor};
