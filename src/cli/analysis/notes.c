#include "cli/analysis/notes.h"

#include "cli/analysis/caching.h"
#include "cli/common/host.h"

static void add(struct notes *notes, char *text)
{
    *HOST_APPEND(notes->texts, notes->count) = text;
}

static void note_cache(struct notes *notes, const struct job *job)
{
    const char *framework = NULL;
    for (size_t i = 0; !framework && i < job->account_count; i++)
        if (!job->accounts[i]->is_pinned)
            framework = caching_hidden_framework(job->accounts[i]);
    if (framework)
        add(notes, host_format("Under %s's own cache gpupool sees the cache's segments, not the "
                               "arrays in them. Each counts as reserved, for the line that first "
                               "needed it, so a leak can show at the wrong line.",
                               framework));
}

/* A file is sought only once a stack needs it, and the notes may come before the holders. */
static void seek_files(const struct account *account)
{
    const struct holdings *allocated = &account->holders.allocated;
    for (size_t i = 0; i < allocated->count; i++)
        stacks_find(account->process->origin->stacks, allocated->of[i].stack);
}

static void note_missing_files(struct notes *notes, const struct job *job)
{
    const struct module_file *example = NULL;
    bool has_others = false;
    for (size_t i = 0; i < job->account_count; i++)
        seek_files(job->accounts[i]);
    for (size_t i = 0; i < job->process_count; i++) {
        const struct stacks *stacks = job->processes[i].origin->stacks;
        for (const struct module_file *module = NULL;
             (module = stacks_next_module(stacks, module));) {
            if (!module->was_sought || module->symbols)
                continue;
            example = example ? example : module;
            has_others |= strcmp(example->binary.path, module->binary.path) != 0;
        }
    }
    if (!example)
        return;
    OWNED char *path = host_printable(example->binary.path);
    add(notes, host_format("Native frames in %s%s have no names: the file is missing here, or "
                           "has changed since the run. Report where the program ran.",
                           path, has_others ? " and elsewhere" : ""));
}

static void note_missing_lines(struct notes *notes, const struct account *account)
{
    const struct holdings *allocated = &account->holders.allocated;
    for (size_t i = 0; i < allocated->count; i++) {
        const struct place *blamed =
            stacks_find(account->process->origin->stacks, allocated->of[i].stack).blamed;
        if (!blamed || !place_lacks_line(blamed))
            continue;
        OWNED char *path = host_printable(blamed->module->binary.path);
        add(notes, host_format("Functions in %s have no lines: no debugging information was found "
                               "for them. If the code is yours, build it with -g and run again.",
                               path));
        return;
    }
}

static void note_partial_copies(struct notes *notes, const struct job *job)
{
    for (size_t i = 0; i < job->process_count; i++) {
        const struct origin *origin = job->processes[i].origin;
        if (!job->processes[i].has_partial_copy)
            continue;
        add(notes, host_format("Several logs are of %s. Only the fullest counts, which is %s.",
                               origin->label, origin->file_name));
        return;
    }
}

static bool has_staged_copies(const struct account *account)
{
    return account->copies[DIRECTION_TO_DEVICE][HOST_PAGEABLE].staged.count > 0 ||
           account->copies[DIRECTION_TO_HOST][HOST_PAGEABLE].staged.count > 0;
}

static bool names_lines(const struct account *account)
{
    return tensors_are_seen(&account->tensors) ||
           account->tensors.at_peak.rows[ROLE_LINE].count > 0;
}

struct notes notes_for(const struct job *job)
{
    struct notes notes = {0};
    const struct account *lead = job_lead(job);
    if (lead && lead->is_summary && lead->holders.allocated.count == 0 && lead->allocations > 0)
        add(&notes,
            host_copy("Without a log, gpupool names holders only in a Python or PyTorch program."));
    if (lead && !lead->is_summary && !stacks_are_whole(lead->stacks))
        add(&notes,
            host_format("With GPUPOOL_STACKS=on, or gpupool run --stacks, the report names %s.",
                        names_lines(lead) ? "every line, and the page draws each over time"
                                          : "the lines that hold the memory"));
    if (lead && has_staged_copies(lead))
        add(&notes, host_copy("gpupool staged large copies of pageable memory. The pinned memory "
                              "includes its buffers for staging."));
    note_cache(&notes, job);
    note_missing_files(&notes, job);
    if (lead)
        note_missing_lines(&notes, lead);
    note_partial_copies(&notes, job);
    return notes;
}

void notes_clear(struct notes *notes)
{
    while (notes->count > 0)
        free(notes->texts[--notes->count]);
    free((void *)notes->texts);
}
