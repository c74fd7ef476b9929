#include "driver/driver.h"

#include <dlfcn.h>
#include <link.h>
#include <stddef.h>

#include "base/size.h"
#include "driver/libc_dlsym.h"

void *_Atomic driver_entries[DRIVER_ENTRY_COUNT];
THREAD_LOCAL unsigned driver_call_depth;

static const char *const symbols[] = {
#define SYMBOL(symbol, ...) #symbol,
    DRIVER_HOOKED(SYMBOL) DRIVER_CALLED(SYMBOL)
#undef SYMBOL
};

const char *driver_procedure_name(enum driver_entry hooked)
{
#define PROCEDURE(symbol, procedure, ...) procedure,
    static const char *const procedures[] = {DRIVER_HOOKED(PROCEDURE)};
    return procedures[hooked];
}

/* Set last. Never closed, so that the entry points stay valid. */
static void *_Atomic library;
static void *_Atomic own_entries[DRIVER_ENTRY_COUNT];
static atomic_bool is_behind_us;
static const char *_Atomic hider;
static THREAD_LOCAL bool saw_lookup;
static THREAD_LOCAL bool is_asking_interposers;

static const struct link_map *file_of(void *function)
{
    Dl_info unused;
    struct link_map *file = NULL;
    dladdr1(function, &unused, (void **)&file, RTLD_DL_LINKMAP);
    return file;
}

static bool was_loaded_before_us(void *function)
{
    const struct link_map *theirs = file_of(function);
    for (const struct link_map *file = file_of((void *)file_of); file; file = file->l_prev)
        if (file == theirs)
            return true;
    return false;
}

/* One that hooks dlsym may set itself up only there, and give its hooks out in no other way. */
static void ask_later_interposer(void *handle)
{
    dlsym_function *theirs = libc_dlsym_or_interposer();
    for (size_t entry = 0; theirs && theirs != libc_dlsym() && entry < DRIVER_ENTRY_COUNT;
         entry++) {
        void *given = own_entries[entry] ? theirs(handle, symbols[entry]) : NULL;
        /* Its own name for its hook can mean ours, which comes first. */
        if (given && given != own_entries[entry] && file_of(given) != file_of((void *)file_of))
            atomic_store(&driver_entries[entry], given);
    }
}

/* NULL where ours is the first, or glibc's is. */
static dlsym_function *earlier_dlsym(void)
{
    dlsym_function *first = libc_dlsym()(RTLD_DEFAULT, "dlsym");
    return first != libc_dlsym() && was_loaded_before_us((void *)first) &&
                   file_of((void *)first) != file_of((void *)file_of)
               ? first
               : NULL;
}

bool driver_may_be_hidden(void)
{
    return earlier_dlsym() != NULL;
}

/* Most go straight to glibc's dlsym, and so past ours. */
static void ask_earlier_interposer(void *handle)
{
    dlsym_function *first = earlier_dlsym();
    if (!first)
        return;
    saw_lookup = false;
    first(handle, "cuNoSuchFunction");
    if (!saw_lookup)
        hider = file_of((void *)first)->l_name;
}

void driver_note_lookup(void)
{
    saw_lookup = true;
}

const char *driver_hidden_by(void)
{
    return hider;
}

/* Threads that race here store the same values. */
static bool open_library(int flags)
{
    if (atomic_load(&library) || is_asking_interposers)
        return true;
    ASSERT_MAY_BLOCK();
    void *handle = libc_dlopen("libcuda.so.1", RTLD_LAZY | flags);
    for (size_t entry = 0; handle && entry < DRIVER_ENTRY_COUNT; entry++) {
        void *own = libc_dlsym()(handle, symbols[entry]);
        void *next = own ? libc_dlsym()(RTLD_NEXT, symbols[entry]) : NULL;
        atomic_store(&own_entries[entry], own);
        atomic_store(&driver_entries[entry], next ? next : own);
    }
    if (handle) {
        is_behind_us = !was_loaded_before_us((void *)libc_dlsym()) &&
                       !was_loaded_before_us(driver_own_function(ENTRY_cuInit));
        is_asking_interposers = true;
        ask_earlier_interposer(handle);
        ask_later_interposer(handle);
        is_asking_interposers = false;
        atomic_store(&library, handle);
    }
    dlerror(); /* our misses are not the program's */
    return handle != NULL;
}

bool driver_is_behind_us(void)
{
    return is_behind_us;
}

bool driver_attach(void)
{
    return open_library(RTLD_NOLOAD);
}

bool driver_load(void)
{
    return open_library(0);
}

void *driver_own_function(enum driver_entry entry)
{
    return atomic_load(&own_entries[entry]);
}

bool driver_forwards_to(enum driver_entry entry, const void *caller)
{
    Dl_info interposer;
    Dl_info calling;
    return driver_function(entry) != driver_own_function(entry) &&
           dladdr(driver_function(entry), &interposer) && dladdr(caller, &calling) &&
           interposer.dli_fbase == calling.dli_fbase;
}

bool driver_context_lives(CUcontext context, unsigned long long id)
{
    unsigned long long now = 0;
    return id != 0 && DRIVER(cuCtxGetId, context, &now) == CUDA_SUCCESS && now == id;
}

CUresult driver_enter_context(CUcontext context, bool *pushed)
{
    CUcontext current = NULL;
    CUresult result = DRIVER(cuCtxGetCurrent, &current);
    *pushed = false;
    if (LIKELY(current == context) || result != CUDA_SUCCESS)
        return result;
    result = DRIVER(cuCtxPushCurrent_v2, context);
    *pushed = result == CUDA_SUCCESS;
    return result;
}

void driver_leave_context(bool pushed)
{
    CUcontext popped;
    if (pushed)
        DRIVER(cuCtxPopCurrent_v2, &popped);
}

CUstreamCaptureMode driver_relax_capture_mode(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
    return mode;
}

void driver_restore_capture_mode(CUstreamCaptureMode mode)
{
    DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
}

CUresult driver_check_event(CUevent event, bool wait)
{
    return IN_RELAXED_MODE(wait ? DRIVER(cuEventSynchronize, event) : DRIVER(cuEventQuery, event));
}

CUresult driver_check_all_work(CUcontext current, unsigned event_flags, bool wait)
{
    CUevent event = NULL;
    CUresult result = DRIVER(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING | event_flags);
    if (result != CUDA_SUCCESS)
        return result;
    if ((result = DRIVER(cuCtxRecordEvent, current, event)) == CUDA_SUCCESS)
        result = wait ? DRIVER(cuEventSynchronize, event) : DRIVER(cuEventQuery, event);
    DRIVER(cuEventDestroy_v2, event);
    return result;
}

size_t driver_used_on_card(void)
{
    size_t free_bytes = 0;
    size_t total = 0;
    IN_RELAXED_MODE(DRIVER(cuMemGetInfo_v2, &free_bytes, &total));
    return size_left(total, free_bytes);
}
