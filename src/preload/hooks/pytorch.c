/* Functions of PyTorch's own libraries, which tell gpupool of each tensor, failure and error. */
#include "frameworks/pytorch.h"

#include <dlfcn.h>

#include "allocator/failure/announce.h"
#include "base/compiler.h"
#include "driver/libc_dlsym.h"
#include "profile/stacks/locate.h"

#define REPORT_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define REPORT_FAILURE "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"
#define WANTS_STACK_TRACES "_ZN5torch27get_cpp_stacktraces_enabledEv"

struct c10_device {
    int8_t type;
    int8_t index;
};

enum {
    C10_CUDA = 1
};

void c10_report_usage(void *address, int64_t size, size_t allocated, size_t reserved,
                      struct c10_device device) __asm__(REPORT_USAGE);
void c10_report_failure(int64_t size, size_t allocated, size_t reserved,
                        struct c10_device device) __asm__(REPORT_FAILURE);

bool torch_wants_stack_traces(void) __asm__(WANTS_STACK_TRACES);

/* The handle is kept, and so the function too. */
static void *find_through(const char *library, const char *name)
{
    void *handle = *library ? libc_dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    return handle ? libc_dlsym()(handle, name) : NULL;
}

/* Python loads PyTorch privately, and a wheel may have renamed its libraries. May be NULL. */
static SLOW_PATH void *find_original(const char *library, const char *name, const void *caller)
{
    struct dl_phdr_info file;
    void *found = libc_dlsym()(RTLD_NEXT, name);
    if (!found)
        found = find_through(library, name);
    if (!found && locate_file((uintptr_t)caller, &file))
        found = find_through(file.dlpi_name, name);
    dlerror(); /* our misses are not the program's */
    return found;
}

/* Declares `original`, which may be NULL. torch.profiler has its memory events from those. */
#define FIND_ORIGINAL(function, library, name)     \
    static __typeof__(function) *_Atomic original; \
    if (UNLIKELY(!original))                       \
    original = (__typeof__(function) *)find_original(library, name, __builtin_return_address(0))

FAST_PATH void c10_report_usage(void *address, int64_t size, size_t allocated, size_t reserved,
                                struct c10_device device)
{
    if (device.type == C10_CUDA)
        pytorch_note_tensor(&(struct tensor_change){(uint8_t)device.index, (uintptr_t)address, size,
                                                    allocated, reserved});
    FIND_ORIGINAL(c10_report_usage, "libc10.so", REPORT_USAGE);
    if (LIKELY(original))
        original(address, size, allocated, reserved, device);
}

void c10_report_failure(int64_t size, size_t allocated, size_t reserved, struct c10_device device)
{
    if (device.type == C10_CUDA)
        pytorch_note_failure(
            &(struct tensor_change){(uint8_t)device.index, 0, size, allocated, reserved});
    FIND_ORIGINAL(c10_report_failure, "libc10.so", REPORT_FAILURE);
    if (LIKELY(original))
        original(size, allocated, reserved, device);
}

/*
 * PyTorch asks this as it turns a C++ error into Python's: on the thread that will get the error,
 * with the GIL, and with none of its own locks. An error that it catches itself never comes here.
 */
bool torch_wants_stack_traces(void)
{
    announce_note_raise();
    FIND_ORIGINAL(torch_wants_stack_traces, "libtorch_cpu.so", WANTS_STACK_TRACES);
    return original && original();
}
