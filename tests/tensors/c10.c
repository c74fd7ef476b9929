#include "c10.h"

static _Atomic uint64_t checksum;

static void count(int64_t size, size_t allocated, size_t reserved, struct c10_device device)
{
    checksum += (uint64_t)size + allocated + reserved + (uint64_t)(device.type + device.index);
}

void report_usage(void *address, int64_t size, size_t allocated, size_t reserved,
                  struct c10_device device)
{
    count(size, allocated, reserved, device);
}

void report_failure(int64_t size, size_t allocated, size_t reserved, struct c10_device device)
{
    count(size, allocated, reserved, device);
}

uint64_t profiler_checksum(void)
{
    return checksum;
}
