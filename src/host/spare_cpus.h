/* How many more threads could run without taking a CPU from anyone, or passing a cgroup's quota. */
#pragma once

#include <sched.h>
#include <stdint.h>

/* Running totals in nanoseconds, over all the threads that were added. */
struct thread_times {
    uint64_t ran;
    uint64_t waited; /* for a CPU that another thread had taken */
};

struct cpu_sample {
    uint64_t time;
    cpu_set_t allowed;
    uint64_t ticks; /* of those CPUs */
    uint64_t idle_ticks;
    double quota; /* in CPUs, of the tightest cgroup; 0 for none */
    uint64_t group_ran;
    struct thread_times added;
};

/* Starts as zeros. */
struct spare_cpus {
    struct cpu_sample last;
    unsigned threads;
    unsigned backoff_limit; /* which is cut when the added threads have to wait for CPUs */
};

/* Fills in the kernel's figures, for the sample's CPUs. `root` is "", but for tests. */
void spare_cpus_measure(const char *root, struct cpu_sample *sample);

/* By the time since the last sample, or at first since the host started. The caller keeps a CPU. */
unsigned spare_cpus_update(struct spare_cpus *spare, const struct cpu_sample *sample);
