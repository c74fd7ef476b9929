/* A stand-in for the two libraries in which PyTorch allocates tensors and reports them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct c10_device {
    int8_t type; /* 0 is the CPU, and 1 CUDA */
    int8_t index;
};

/* libc10.so. Its profiler only counts. */
void report_usage(
    void *address, int64_t size, size_t allocated, size_t reserved,
    struct c10_device device) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void report_failure(
    int64_t size, size_t allocated, size_t reserved,
    struct c10_device device) __asm__("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");

/* The sum of all the arguments that it has been given, but for the addresses. */
uint64_t profiler_checksum(void);

/* libc10_cuda.so, for one device. It reads PyTorch's own variables. */

/* 0 where it is out of memory. */
uint64_t tensor_allocate(size_t size);
void tensor_free(uint64_t address);
void tensor_report_one_on_cpu(size_t size);

/* For a tensor of a plugged-in allocator, which has no memory behind it. */
void tensor_report_plugged_in(int mib);

void tensor_empty_cache(void);
void tensor_hold_lock(bool holds);
void tensor_hold_lock_briefly(void);
bool tensor_is_locked(void);
void tensor_use_device(int device);
void tensor_set_cap(size_t bytes);

/* Segments that are made meanwhile are the graph's, and are never released. */
void tensor_use_mem_pool(bool begins);
void tensor_capture(bool begins);

size_t tensor_allocated(void);
size_t tensor_reserved(void);

/* As profiler_checksum, of all that it has reported. */
uint64_t tensor_checksum(void);
