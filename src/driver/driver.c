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

/* Threads that race here store the same values. */
static bool open_library(int flags)
{
    if (atomic_load(&library))
        return true;
    ASSERT_MAY_BLOCK();
    void *handle = dlopen("libcuda.so.1", RTLD_LAZY | flags);
    for (size_t entry = 0; handle && entry < DRIVER_ENTRY_COUNT; entry++) {
        void *own = libc_dlsym()(handle, symbols[entry]);
        void *next = own ? libc_dlsym()(RTLD_NEXT, symbols[entry]) : NULL;
        atomic_store(&own_entries[entry], own);
        atomic_store(&driver_entries[entry], next ? next : own);
    }
    dlerror(); /* our misses are not the program's */
    if (!handle)
        return false;
    is_behind_us = !was_loaded_before_us((void *)libc_dlsym()) &&
                   !was_loaded_before_us(driver_own_function(ENTRY_cuInit));
    atomic_store(&library, handle);
    return true;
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

size_t driver_used_on_card(void)
{
    size_t free_bytes = 0;
    size_t total = 0;
    IN_RELAXED_MODE(DRIVER(cuMemGetInfo_v2, &free_bytes, &total));
    return size_left(total, free_bytes);
}
