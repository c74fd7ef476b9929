/* Two functions of libc10.so, which PyTorch's allocator calls whether or not a profiler is running.
 */
#include "frameworks/pytorch.h"

#include <dlfcn.h>

#include "base/compiler.h"
#include "driver/libc_dlsym.h"
#include "profile/stacks/locate.h"

#define REPORT_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define REPORT_FAILURE "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"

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

/* The handle is kept, and so the function too. */
static void *find_through(const char *library, const char *name)
{
    void *handle = *library ? libc_dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    return handle ? libc_dlsym()(handle, name) : NULL;
}

/* Python loads PyTorch privately, and a wheel may have renamed its libraries. May be NULL. */
static SLOW_PATH void *find_original(const char *name, const void *caller)
{
    struct dl_phdr_info file;
    void *found = libc_dlsym()(RTLD_NEXT, name);
    if (!found)
        found = find_through("libc10.so", name);
    if (!found && locate_file((uintptr_t)caller, &file))
        found = find_through(file.dlpi_name, name);
    dlerror(); /* our misses are not the program's */
    return found;
}

/* torch.profiler has its memory events from the original. */
#define FORWARD(function, name, ...)                                                         \
    static __typeof__(function) *_Atomic original;                                           \
    if (UNLIKELY(!original))                                                                 \
        original = (__typeof__(function) *)find_original(name, __builtin_return_address(0)); \
    if (LIKELY(original))                                                                    \
    original(__VA_ARGS__)

void c10_report_usage(void *address, int64_t size, size_t allocated, size_t reserved,
                      struct c10_device device)
{
    if (device.type == C10_CUDA)
        pytorch_note_tensor(&(struct tensor_change){(uint8_t)device.index, (uintptr_t)address, size,
                                                    allocated, reserved});
    FORWARD(c10_report_usage, REPORT_USAGE, address, size, allocated, reserved, device);
}

void c10_report_failure(int64_t size, size_t allocated, size_t reserved, struct c10_device device)
{
    if (device.type == C10_CUDA)
        pytorch_note_failure(
            &(struct tensor_change){(uint8_t)device.index, 0, size, allocated, reserved});
    FORWARD(c10_report_failure, REPORT_FAILURE, size, allocated, reserved, device);
}
