#include "profile/stacks/python_site.h"

#include <stdlib.h>

#include "base/compiler.h"
#include "base/hash.h"
#include "profile/stacks/python.h"
#include "profile/verdict/blame.h"
#include "profile/verdict/framework.h"

enum {
    MOST_FILES = 4096,
    STACKS_REMEMBERED = 4096,
    MOST_FRAMES = 4 * EVENT_MOST_FRAMES
};

struct file_traits {
    enum python_file rank;
    bool is_pytorchs;
    bool calls_modules;
    enum framework allocates_for;
};

/* A file's name that has been met. Strings die and others get their place, hence the copy. */
struct met_file {
    const void *string;
    UT_hash_handle hh;
    uint64_t checked_in; /* the walk; a string cannot change during one */
    struct file_traits traits;
    size_t length;
    char copy[];
};

/* Under the walk's lock. */
static struct met_file *files;
static uint64_t walks;

static _Atomic uint64_t steps = 1;
static _Atomic uint64_t backward_passes;

static struct file_traits traits_of(struct python_string name)
{
    /* Static because the thread may have little stack. */
    static char buffer[4096];
    struct text text = TEXT_IN(buffer);
    python_add_string(&text, name);
    const char *path = text_end(&text);
    return (struct file_traits){blame_python_file(path), strstr(path, "-packages/torch/") != NULL,
                                strstr(path, "/torch/nn/modules/module.py") != NULL,
                                framework_of_python_file(path)};
}

static void forget_file(struct met_file *file)
{
    HASH_DELETE(hh, files, file);
    free(file);
}

static void remember_file(const void *string, struct span name, struct file_traits traits)
{
    struct met_file *file;
    if (HASH_COUNT(files) == MOST_FILES) {
        HASH_DRAIN (files, file)
            continue;
    }
    file = malloc(sizeof *file + name.length);
    if (!file)
        return;
    *file = (struct met_file){string, .checked_in = walks, .traits = traits, .length = name.length};
    memcpy(file->copy, name.start, name.length);
    HASH_ADD(hh, files, string, sizeof string, file);
    if (HASH_WAS_ADDED(file))
        hash_grow_by_count(file->hh.tbl);
    else
        free(file);
}

static struct file_traits traits_of_file(const struct interpreter_layout *layout, const void *code)
{
    const void *string = MEMBER(void *, code, layout->code.file);
    struct met_file *file;
    HASH_FIND(hh, files, (const void *)&string, sizeof string, file);
    if (file && file->checked_in == walks)
        return file->traits;
    struct python_string name = python_string(layout, string);
    if (file && file->length == name.bytes.length &&
        memcmp(file->copy, name.bytes.start, file->length) == 0) {
        file->checked_in = walks;
        return file->traits;
    }
    if (file)
        forget_file(file);
    struct file_traits traits = traits_of(name);
    remember_file(string, name.bytes, traits);
    return traits;
}

struct ranked_frame {
    struct python_frame frame;
    enum python_file rank;
};

/* Of frames that go from the inside out, each is the first of the highest rank. */
struct choice {
    struct ranked_frame line;
    struct ranked_frame inner;   /* among those inside `line` */
    struct ranked_frame stepper; /* among those outside every module's call */
    bool is_in_module;
    bool began_in_pytorch;
    enum framework allocates_for; /* by the innermost frame */
};

static struct choice choose_frames(struct python_walk *walk)
{
    struct choice choice = {.began_in_pytorch = true};
    struct python_frame frame;
    walks++;
    for (size_t i = 0; i < MOST_FRAMES && python_walk_next(walk, &frame); i++) {
        struct file_traits traits = traits_of_file(walk->python->layout, frame.code);
        struct ranked_frame ranked = {frame, traits.rank};
        if (traits.rank > choice.line.rank) {
            choice.inner = choice.line.rank == FILE_STRING ? choice.inner : choice.line;
            choice.line = ranked;
        }
        if (traits.calls_modules)
            choice.stepper = (struct ranked_frame){0};
        else if (traits.rank > choice.stepper.rank)
            choice.stepper = ranked;
        if (i == 0)
            choice.allocates_for = traits.allocates_for;
        choice.is_in_module |= traits.calls_modules;
        choice.began_in_pytorch = traits.is_pytorchs;
    }
    return choice;
}

static uint64_t step_at(uint64_t place)
{
    static THREAD_LOCAL struct {
        uint64_t place;
        uint64_t backward_passes;
        uint64_t step;
    } last;
    uint64_t passes = backward_passes;
    if (place != last.place || passes != last.backward_passes) {
        last.place = place;
        last.backward_passes = passes;
        last.step = ++steps;
    }
    return last.step;
}

static uint64_t step_of_backward_pass(void)
{
    uint64_t step = steps;
    if (backward_passes != step)
        backward_passes = step;
    return step;
}

static struct named_frame name_if_any(const struct python_walk *walk, struct ranked_frame ranked)
{
    return ranked.frame.code ? python_walk_name(walk, ranked.frame) : (struct named_frame){0};
}

/* What a stack tells of its site. */
struct finding {
    struct named_frame line;
    struct named_frame inner;
    uint64_t place;
    enum framework allocates_for;
    bool is_backward;
    bool has_users_line;
};

/* False where the host had no memory for a name. */
static SLOW_PATH bool find(struct python_walk *walk, bool has_made_tensors, struct finding *found)
{
    struct choice choice = choose_frames(walk);
    /* The autograd engine's threads have no frames, or only those that it calls back. */
    bool is_backward = choice.began_in_pytorch && has_made_tensors;
    bool has_users_line = !is_backward || choice.line.rank >= FILE_STRING;
    struct ranked_frame line = has_users_line ? choice.line : (struct ranked_frame){0};
    struct ranked_frame inner = has_users_line ? choice.inner : choice.line;
    struct ranked_frame stepper = is_backward ? (struct ranked_frame){0} : choice.stepper;
    uint64_t stepper_id = name_if_any(walk, stepper).id;
    *found = (struct finding){name_if_any(walk, line),
                              name_if_any(walk, inner),
                              2 * stepper_id + choice.is_in_module,
                              choice.allocates_for,
                              is_backward,
                              has_users_line};
    return (found->line.id || !line.frame.code) && (found->inner.id || !inner.frame.code) &&
           (stepper_id || !stepper.frame.code);
}

/* A loop comes back to the same few stacks, and ranking their files is most of a tensor's cost. */
static const struct finding *recall_or_find(struct python_walk *walk, bool has_made_tensors)
{
    static struct {
        uint64_t key;
        struct finding finding;
    } remembered[STACKS_REMEMBERED];
    uint64_t signature = python_walk_signature(walk);
    uint64_t key = signature + has_made_tensors;
    __auto_type entry = &remembered[key % STACKS_REMEMBERED];
    if (UNLIKELY(!signature || entry->key != key))
        entry->key = find(walk, has_made_tensors, &entry->finding) && signature ? key : 0;
    return &entry->finding;
}

void python_site_find(struct call_site *site)
{
    static THREAD_LOCAL bool has_made_tensors;
    struct python_walk walk;
    if (!python_walk_begin(&walk))
        return;
    has_made_tensors |= site->is_pytorchs;
    struct finding found = *recall_or_find(&walk, has_made_tensors);
    python_walk_end();
    if (!site->framework && found.allocates_for) {
        site->framework = found.allocates_for;
        site->library = framework_name(site->framework);
    }
    site->is_backward = !found.has_users_line;
    site->line = found.line;
    site->inner = found.inner;
    site->step = found.is_backward ? step_of_backward_pass() : step_at(found.place);
}
