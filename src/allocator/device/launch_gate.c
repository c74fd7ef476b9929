#include "allocator/device/launch_gate.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "base/compiler.h"

/* Far longer than a release needs. If one is stuck in the driver, the program still goes on. */
#define LONGEST_WAIT (3 * SECOND)

/* Away from other variables, which launching threads would keep pulling out of every cache. */
static struct {
    _Alignas(64) _Atomic uint64_t entered;
    _Atomic uint64_t left;
    atomic_int queued;
    atomic_int shut;   /* by how many threads */
    atomic_int sealed; /* by how many of those */
    atomic_int accesses;
} gate;

atomic_bool launch_gate_counts_accesses;
static THREAD_LOCAL bool is_in_access;

static bool must_wait(uint64_t deadline)
{
    return gate.sealed || (gate.shut && clock_now() < deadline);
}

static void wait_at_gate(void)
{
    uint64_t deadline = clock_now() + LONGEST_WAIT;
    gate.queued++;
    do {
        gate.entered--;
        while (must_wait(deadline))
            clock_sleep(20 * MICROSECOND);
        gate.entered++;
    } while (must_wait(deadline));
    gate.queued--;
}

/* Each side writes its own variable and then reads the other's, so at least one sees the other. */
void launch_gate_enter(void)
{
    gate.entered++;
    if (gate.shut)
        wait_at_gate();
}

void launch_gate_leave(void)
{
    gate.left++;
}

uint64_t launch_gate_passed(void)
{
    return gate.left;
}

void launch_gate_shut(void)
{
    gate.shut++;
}

void launch_gate_open(void)
{
    gate.shut--;
}

bool launch_gate_is_clear(void)
{
    uint64_t left = gate.left;
    return gate.entered == left;
}

bool launch_gate_has_queue(void)
{
    return gate.queued > 0;
}

bool launch_gate_enter_access(void)
{
    if (is_in_access)
        return false;
    for (gate.accesses++; gate.sealed; gate.accesses++) {
        gate.accesses--;
        while (gate.sealed)
            clock_sleep(20 * MICROSECOND);
    }
    return is_in_access = true;
}

void launch_gate_leave_access(void)
{
    is_in_access = false;
    gate.accesses--;
}

void launch_gate_seal(void)
{
    gate.shut++;
    gate.sealed++;
}

void launch_gate_unseal(void)
{
    gate.sealed--;
    gate.shut--;
}

bool launch_gate_has_no_access(void)
{
    return gate.accesses == is_in_access;
}
