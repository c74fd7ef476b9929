#define CHECK_INVARIANTS 1

#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <signal.h>

#include "base/spin_lock.h"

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

static struct spin_lock spinning = {.rank = LOCK_DEVICE};

Test(lock, a_spin_lock_keeps_the_same_order, .signal = SIGABRT)
{
    lock_take(&queue);
    spin_lock_take(&spinning);
}

Test(lock, at_exit_a_spin_lock_is_given_up_on)
{
    cr_assert(spin_lock_take_within_a_second(&spinning));
    cr_assert_not(spin_lock_take_within_a_second(&spinning));
}

enum {
    ADDERS = 8,
    ADDITIONS = 20000
};

static void *add(void *sum)
{
    for (int i = 0; i < ADDITIONS; i++) {
        spin_lock_take(&spinning);
        int before = *(volatile int *)sum;
        if (i % 1000 == 0) /* so that others go from spinning to sleeping */
            clock_sleep_for_lock(100 * MICROSECOND);
        *(volatile int *)sum = before + 1;
        spin_lock_release(&spinning);
    }
    return NULL;
}

Test(lock, a_spin_lock_admits_one_thread_at_a_time)
{
    pthread_t threads[ADDERS];
    int sum = 0;
    for (int i = 0; i < ADDERS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, add, &sum), 0);
    for (int i = 0; i < ADDERS; i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(sum, ADDERS * ADDITIONS);
}
