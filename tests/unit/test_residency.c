#include <criterion/criterion.h>
#include <stdlib.h>

#include "pool/residency.h"

#define PAGE_SIZE (32 * MIB)
#define AT(index) (GIB + (index) * PAGE_SIZE)

enum {
    PAGES = 8
};

static struct residency residency;
static struct page pages[PAGES];

/* In an order that is not that of their addresses. */
static void add_pages(void)
{
    for (size_t turn = 0; turn < PAGES; turn++) {
        size_t index = turn * 3 % PAGES;
        pages[index] = (struct page){.address = AT(index), .kind.size = PAGE_SIZE};
        residency_add_page(&residency, &pages[index]);
    }
}

TestSuite(residency, .init = add_pages);

static struct wish add(uint64_t address, size_t size, enum buffer_kind kind)
{
    struct wish wish = residency_add_buffer(&residency, address, size, kind);
    residency_hand_over(&residency, address);
    residency.now++;
    return wish;
}

static struct wish launch(enum kernel_kind kind, uint64_t address)
{
    struct wish wish;
    residency_note_launch(&residency, &(struct kernel_use){kind, &address, .count = 1}, &wish);
    residency.now++;
    return wish;
}

/* The pages of that role, as digits. */
static const char *planned(struct wish wish, enum planned_role role)
{
    static char digits[PAGES + 1];
    struct move_plan plan = residency_plan(&residency, &wish);
    char *end = digits;
    for (size_t i = 0; i < plan.count; i++)
        if (plan.pages[i].role == role)
            *end++ = (char)('0' + (plan.pages[i].address - AT(0)) / PAGE_SIZE);
    *end = '\0';
    free(plan.pages);
    return digits;
}

Test(residency, pages_leave_by_their_role_and_then_by_when_they_will_be_needed)
{
    add(AT(0), PAGE_SIZE, BUFFER_TENSOR);
    add(AT(1), PAGE_SIZE, BUFFER_TENSOR);
    add(AT(2), PAGE_SIZE, BUFFER_TENSOR);
    residency.now += 100;
    launch(KERNEL_OPTIMIZER, AT(2));
    launch(KERNEL_OTHER, AT(0));
    launch(KERNEL_OTHER, AT(1));
    add(AT(4), PAGE_SIZE, BUFFER_TENSOR);
    add(AT(3), PAGE_SIZE, BUFFER_TENSOR);
    residency.now += 50;
    add(AT(5), PAGE_SIZE, BUFFER_TENSOR);
    pages[7].place = PAGE_DROPPED;
    struct wish wish = add(AT(7), PAGE_SIZE, BUFFER_TENSOR);
    cr_assert_str_eq(planned(wish, PLAN_WANTED), "7");
    cr_assert_str_eq(planned(wish, PLAN_TO_LEAVE), "6243105");
}

Test(residency, a_page_is_as_hot_as_its_hottest_tensor)
{
    add(AT(0), PAGE_SIZE + MIB, BUFFER_TENSOR);
    add(AT(2), 5 * PAGE_SIZE, BUFFER_TENSOR);
    residency.now += 100;
    add(AT(1) + MIB, MIB, BUFFER_TENSOR);
    cr_assert_str_eq(planned(add(AT(7), MIB, BUFFER_TENSOR), PLAN_TO_LEAVE), "0234561");
}

Test(residency, a_weight_that_an_optimizer_updates_is_not_its_state)
{
    add(AT(0), 6 * PAGE_SIZE, BUFFER_TENSOR);
    add(AT(6), PAGE_SIZE, BUFFER_TENSOR);
    for (int step = 0; step < 2; step++) {
        residency.now += 50;
        launch(KERNEL_STREAMING, AT(0));
        residency.now += 50;
        launch(KERNEL_OPTIMIZER, AT(0));
        launch(KERNEL_OPTIMIZER, AT(0));
        launch(KERNEL_OPTIMIZER, AT(6));
    }
    cr_assert_str_eq(planned(add(AT(7), MIB, BUFFER_TENSOR), PLAN_TO_LEAVE), "6012345");
}

Test(residency, a_freed_tensor_keeps_its_contents_until_the_next_one_is_made)
{
    add(AT(0), MIB, BUFFER_TENSOR);
    residency_remove_tensor(&residency, AT(0));
    add(AT(1), MIB, BUFFER_BLOCK);
    cr_assert(residency_has_contents(&residency, &pages[0]));
    add(AT(2), MIB, BUFFER_TENSOR);
    cr_assert(residency_is_unused(&residency, &pages[0]));
    pages[0].is_in_graph = true;
    cr_assert(residency_has_contents(&residency, &pages[0]));
}

Test(residency, a_segment_is_in_use_until_a_tensor_is_reported_in_it)
{
    add(AT(0), 2 * PAGE_SIZE, BUFFER_SEGMENT);
    add(AT(2), 2 * PAGE_SIZE, BUFFER_BLOCK);
    residency_remove_tensor(&residency, AT(0));
    cr_assert(residency_has_contents(&residency, &pages[1]));
    cr_assert(residency_follows_tensor(&residency, AT(0)));
    cr_assert(!residency_follows_tensor(&residency, AT(3)));
    add(AT(0), MIB, BUFFER_TENSOR);
    cr_assert(residency_is_unused(&residency, &pages[1]));
    residency_add_segment(&residency, &pages[0]);
    residency_remove_tensor(&residency, AT(0));
    add(AT(5), MIB, BUFFER_TENSOR);
    cr_assert(residency_is_unused(&residency, &pages[0]));
}

Test(residency, a_page_that_is_removed_is_no_longer_planned)
{
    residency_remove_page(&residency, &pages[0]);
    residency_remove_page(&residency, &pages[4]);
    cr_assert_str_eq(planned(add(AT(7), MIB, BUFFER_TENSOR), PLAN_TO_LEAVE), "12356");
}
