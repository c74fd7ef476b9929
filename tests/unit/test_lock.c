#define CHECK_INVARIANTS 1

#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <signal.h>

#include "base/lock.h"

static struct lock cupti = LOCK_INITIALIZER(LOCK_CUPTI);
static struct lock device = LOCK_INITIALIZER(LOCK_DEVICE);
static struct lock other_device = LOCK_INITIALIZER(LOCK_DEVICE);
static struct lock queue = LOCK_INITIALIZER(LOCK_QUEUE);

TestSuite(lock, .init = cr_redirect_stderr);

Test(lock, the_right_order_passes)
{
    lock_take(&cupti);
    ASSERT_MAY_BLOCK();
    lock_take(&device);
    lock_take(&queue);
    ASSERT_LOCKED(&device);
    lock_release(&queue);
    lock_release(&device);
    ASSERT_MAY_BLOCK();
    cr_assert(lock_try(&other_device));
}

Test(lock, the_wrong_order_aborts, .signal = SIGABRT)
{
    lock_take(&queue);
    lock_take(&device);
}

Test(lock, two_devices_at_once_abort, .signal = SIGABRT)
{
    lock_take(&device);
    lock_take(&other_device);
}

Test(lock, blocking_under_a_devices_lock_aborts, .signal = SIGABRT)
{
    lock_take(&device);
    ASSERT_MAY_BLOCK();
}

Test(lock, another_devices_lock_does_not_count, .signal = SIGABRT)
{
    lock_take(&other_device);
    ASSERT_LOCKED(&device);
}
