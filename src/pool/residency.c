#include "pool/residency.h"

#include <stdlib.h>

enum {
    LONG_GAP = 32, /* about a layer of a model */
    SHORT_GAP = 4,
    /* Using host memory so often has cost several times as much as moving it would. */
    FIRST_PATIENCE = 16
};

/* A block or a tensor. */
struct buffer {
    struct tree_node node; /* by address */
    uint64_t address;
    size_t size;
    enum buffer_kind kind;
    uint64_t born_at;
    uint64_t used_at;
    uint64_t usual_gap; /* between uses; 0 unless it has been used again after a long one */
    uint64_t wished_by;

    uint64_t uses_on_host; /* in a row */
    uint64_t on_host_since;
    uint64_t patience; /* of those, before it displaces what has been idle meanwhile */

    bool is_empty;
    bool is_optimizer_state;
    bool was_last_optimized;
    bool has_had_other_use; /* since the optimizer's last step */
};

static struct tree_key key_of_page(const struct tree_node *node)
{
    return (struct tree_key){((const struct page *)node)->address, 0};
}

static struct tree_key key_of_buffer(const struct tree_node *node)
{
    return (struct tree_key){((const struct buffer *)node)->address, 0};
}

#define PAGES_BY_ADDRESS ((struct tree_order){.key = key_of_page})
#define BUFFERS_BY_ADDRESS ((struct tree_order){.key = key_of_buffer})

/* Pages. */

static struct page *page_below(const struct residency *residency, const struct page *page)
{
    return (struct page *)tree_floor(&residency->pages, PAGES_BY_ADDRESS,
                                     (struct tree_key){page->address - 1, 0});
}

void residency_add_page(struct residency *residency, struct page *page)
{
    struct page *lower = page_below(residency, page);
    page->higher = (struct page *)tree_next(&residency->pages, PAGES_BY_ADDRESS, &page->node);
    if (lower)
        lower->higher = page;
    tree_insert(&residency->pages, PAGES_BY_ADDRESS, &page->node);
    residency->page_count++;
}

void residency_remove_page(struct residency *residency, struct page *page)
{
    struct page *lower = page_below(residency, page);
    if (lower)
        lower->higher = page->higher;
    tree_remove(&residency->pages, PAGES_BY_ADDRESS, &page->node);
    residency->page_count--;
}

static uint64_t end_of_page(const struct page *page)
{
    return page->address + page->kind.size;
}

struct page *residency_page_in(const struct residency *residency, uint64_t start, uint64_t end)
{
    struct tree_key key = {start, 0};
    struct page *page = (struct page *)tree_floor(&residency->pages, PAGES_BY_ADDRESS, key);
    if (!page || end_of_page(page) <= start)
        page = (struct page *)tree_ceiling(&residency->pages, PAGES_BY_ADDRESS, key);
    return page && page->address < end && start < end ? page : NULL;
}

bool residency_is_on_card(const struct residency *residency, uint64_t start, uint64_t end)
{
    FOR_EACH_PAGE_IN (page, residency, start, end)
        if (page->place != PAGE_ON_CARD)
            return false;
    return true;
}

void residency_mark_in_graph(const struct residency *residency, uint64_t start, uint64_t end)
{
    FOR_EACH_PAGE_IN (page, residency, start, end)
        page->is_in_graph = true;
}

/* Buffers. */

static uint64_t end_of(const struct buffer *buffer)
{
    return buffer->address + buffer->size;
}

static struct buffer *buffer_in(const struct residency *residency, uint64_t start, uint64_t end)
{
    struct tree_key key = {start, 0};
    const struct tree *buffers = &residency->buffers;
    struct buffer *buffer = (struct buffer *)tree_floor(buffers, BUFFERS_BY_ADDRESS, key);
    if (!buffer || end_of(buffer) <= start)
        buffer = (struct buffer *)tree_ceiling(buffers, BUFFERS_BY_ADDRESS, key);
    return buffer && buffer->address < end && start < end ? buffer : NULL;
}

static struct buffer *buffer_around(const struct residency *residency, uint64_t address)
{
    return buffer_in(residency, address, address + 1);
}

#define FOR_EACH_BUFFER_OF(buffer, residency, page)                                                \
    for (const struct buffer *(buffer) = buffer_in(residency, (page)->address, end_of_page(page)); \
         (buffer); (buffer) = buffer_in(residency, end_of(buffer), end_of_page(page)))

static void remove_buffer(struct residency *residency, struct buffer *buffer)
{
    tree_remove(&residency->buffers, BUFFERS_BY_ADDRESS, &buffer->node);
    free(buffer);
}

static struct wish new_wish(struct residency *residency)
{
    return (struct wish){WISH_BUFFERS, ++residency->wishes,
                         .settled_frees = residency->settled_frees};
}

struct wish residency_add_buffer(struct residency *residency, uint64_t address, size_t size,
                                 enum buffer_kind kind)
{
    struct wish wish = new_wish(residency);
    for (struct buffer *old; (old = buffer_in(residency, address, address + size));)
        remove_buffer(residency, old);
    /* PyTorch itself may give up its whole cache at any allocation, and at no other time. */
    if (kind == BUFFER_TENSOR) {
        wish.settled_frees = residency->settled_frees = residency->frees;
        wish.last_to_leave = CLASS_IN_GRAPH;
    }
    struct buffer *buffer = malloc(sizeof *buffer);
    residency->lacks_a_buffer |= !buffer;
    if (!buffer)
        return wish;
    *buffer = (struct buffer){.address = address,
                              .size = size,
                              .kind = kind,
                              .born_at = residency->now,
                              .used_at = residency->now,
                              .wished_by = wish.serial,
                              .patience = FIRST_PATIENCE,
                              .is_empty = true};
    tree_insert(&residency->buffers, BUFFERS_BY_ADDRESS, &buffer->node);
    return wish;
}

void residency_hand_over(struct residency *residency, uint64_t address)
{
    struct buffer *buffer = buffer_around(residency, address);
    if (buffer)
        buffer->is_empty = false;
}

void residency_add_segment(struct residency *residency, const struct page *page)
{
    if (buffer_in(residency, page->address, end_of_page(page)))
        return;
    residency_add_buffer(residency, page->address, page->kind.size, BUFFER_SEGMENT);
    residency_hand_over(residency, page->address);
}

bool residency_follows_tensor(const struct residency *residency, uint64_t address)
{
    const struct buffer *buffer = buffer_around(residency, address);
    return !buffer || buffer->kind != BUFFER_BLOCK;
}

static void free_buffer(struct residency *residency, struct buffer *buffer)
{
    residency->frees++;
    FOR_EACH_PAGE_IN (page, residency, buffer->address, end_of(buffer))
        page->freed_at = residency->frees;
    remove_buffer(residency, buffer);
}

void residency_remove_tensor(struct residency *residency, uint64_t address)
{
    struct buffer *buffer = buffer_around(residency, address);
    if (buffer && buffer->kind == BUFFER_TENSOR && buffer->address == address)
        free_buffer(residency, buffer);
}

void residency_note_free_blocks(struct residency *residency, const struct pool *pool)
{
    for (const struct block *block = pool->range ? pool->range->lowest : NULL; block;
         block = block->higher) {
        struct buffer *buffer;
        while (!block_is_occupant(block) &&
               (buffer = buffer_in(residency, block->address, block->address + block->size)))
            free_buffer(residency, buffer);
    }
}

bool residency_has_contents(const struct residency *residency, const struct page *page)
{
    if (page->place == PAGE_DROPPED)
        return false;
    FOR_EACH_BUFFER_OF (buffer, residency, page)
        if (!buffer->is_empty)
            return true;
    return page->is_in_graph || residency->lacks_a_buffer ||
           page->freed_at > residency->settled_frees;
}

bool residency_is_unused(const struct residency *residency, const struct page *page)
{
    return !buffer_in(residency, page->address, end_of_page(page)) &&
           !residency_has_contents(residency, page);
}

/* Launches. */

/* The kernel that fills a new buffer says nothing of its purpose. */
static void note_purpose(struct buffer *buffer, enum kernel_kind kernel, uint64_t now)
{
    bool is_optimizer = kernel == KERNEL_OPTIMIZER;
    if (!is_optimizer) {
        buffer->has_had_other_use |= now - buffer->born_at > SHORT_GAP;
        buffer->is_optimizer_state = false;
    } else if (!buffer->was_last_optimized || now - buffer->used_at > LONG_GAP) {
        buffer->is_optimizer_state = !buffer->has_had_other_use;
        buffer->has_had_other_use = false;
    }
    buffer->was_last_optimized = is_optimizer;
}

static bool names_a_new_tensor(const struct residency *residency, const struct kernel_use *use)
{
    for (size_t i = 0; i < use->count; i++) {
        const struct buffer *buffer = buffer_around(residency, use->words[i]);
        if (buffer && buffer->kind == BUFFER_TENSOR && residency->now - buffer->born_at <= LONG_GAP)
            return true;
    }
    return false;
}

/*
 * A kernel with no large new tensor, as in decoding, reads its weights only once. Any block that
 * keeps changing places waits twice as long each time, and so ends by staying where it is.
 */
static void wish_for(const struct residency *residency, struct buffer *buffer,
                     const struct kernel_use *use, struct wish *wish)
{
    bool is_read_once = use->kind == KERNEL_STREAMING && buffer->usual_gap;
    if (use->kind == KERNEL_OPTIMIZER)
        return;
    buffer->wished_by = wish->serial;
    if (buffer->uses_on_host++ == 0)
        buffer->on_host_since = residency->now;
    if (buffer->kind == BUFFER_TENSOR && !is_read_once && names_a_new_tensor(residency, use)) {
        wish->last_to_leave = CLASS_IN_GRAPH;
        wish->settled_frees = UINT64_MAX;
        buffer->usual_gap = size_max(buffer->usual_gap, residency->now - buffer->used_at);
    } else if (buffer->uses_on_host > buffer->patience) {
        wish->idle_since = size_max(wish->idle_since, buffer->on_host_since);
        buffer->uses_on_host = 0;
        buffer->patience = size_min(2 * buffer->patience, UINT32_MAX);
    }
}

bool residency_note_launch(struct residency *residency, const struct kernel_use *use,
                           struct wish *wish)
{
    bool names_host = false;
    *wish = new_wish(residency);
    for (size_t i = 0; i < use->count; i++) {
        struct buffer *buffer = buffer_around(residency, use->words[i]);
        if (!buffer || buffer->wished_by == wish->serial)
            continue;
        if (use->is_captured) {
            residency_mark_in_graph(residency, buffer->address, end_of(buffer));
        } else if (residency_is_on_card(residency, buffer->address, end_of(buffer))) {
            buffer->uses_on_host = 0;
        } else {
            wish_for(residency, buffer, use, wish);
            names_host = true;
        }
        uint64_t gap = residency->now - buffer->used_at;
        if (gap > LONG_GAP)
            buffer->usual_gap = size_max(gap, buffer->usual_gap / 2);
        note_purpose(buffer, use->kind, residency->now);
        buffer->used_at = residency->now;
    }
    return names_host;
}

bool residency_names_host(const struct residency *residency, const struct kernel_use *use)
{
    for (size_t i = 0; i < use->count; i++) {
        const struct buffer *buffer = buffer_around(residency, use->words[i]);
        if (buffer && !residency_is_on_card(residency, buffer->address, end_of(buffer)))
            return true;
    }
    return false;
}

/* Planning. */

/* The lower, the sooner it leaves. */
struct page_rank {
    enum page_class class;
    uint64_t order;
};

static struct page_rank rank_of(const struct residency *residency, const struct buffer *buffer)
{
    uint64_t idle = residency->now - buffer->used_at;
    uint64_t seen_idle = size_min(idle, residency->now - residency->watched_since);
    if (buffer->is_empty || idle == 0)
        return (struct page_rank){.class = CLASS_IN_USE};
    if (buffer->is_optimizer_state)
        return (struct page_rank){CLASS_OPTIMIZER_STATE, buffer->born_at};
    if (!buffer->usual_gap || seen_idle > 4 * buffer->usual_gap + LONG_GAP)
        return (struct page_rank){idle > LONG_GAP ? CLASS_COLD : CLASS_RECENT, buffer->used_at};
    return idle > SHORT_GAP ? (struct page_rank){CLASS_RECURRING, idle}
                            : (struct page_rank){CLASS_RECENT, buffer->used_at};
}

struct summary {
    struct page_rank rank;
    uint64_t used_at;
    bool is_marked;
    bool has_block;
};

static struct summary summarize(const struct residency *residency, const struct page *page,
                                const struct wish *wish)
{
    struct summary sum = {.rank = {CLASS_UNUSED, page->freed_at}};
    FOR_EACH_BUFFER_OF (buffer, residency, page) {
        struct page_rank rank = rank_of(residency, buffer);
        if (rank.class > sum.rank.class ||
            (rank.class == sum.rank.class && rank.order > sum.rank.order))
            sum.rank = rank;
        sum.used_at = size_max(sum.used_at, buffer->used_at);
        sum.is_marked |= buffer->wished_by == wish->serial;
        sum.has_block |= buffer->kind == BUFFER_BLOCK;
    }
    if (page->is_in_graph && sum.rank.class < CLASS_IN_GRAPH)
        sum.rank = (struct page_rank){CLASS_IN_GRAPH, sum.used_at};
    return sum;
}

static bool may_leave(const struct page *page, const struct summary *sum, const struct wish *wish)
{
    enum page_class class = sum->rank.class;
    if (page->place != PAGE_ON_CARD || sum->is_marked || (sum->has_block && wish->spares_blocks))
        return false;
    if (class == CLASS_UNUSED)
        return page->freed_at <= wish->settled_frees;
    return class <= wish->last_to_leave ||
           (class < CLASS_IN_GRAPH && sum->used_at < wish->idle_since);
}

bool residency_may_leave(const struct residency *residency, const struct page *page,
                         const struct wish *wish)
{
    struct summary sum = summarize(residency, page, wish);
    return may_leave(page, &sum, wish);
}

static bool is_wanted(const struct page *page, const struct summary *sum, const struct wish *wish)
{
    switch (wish->kind) {
    case WISH_BUFFERS:
        return sum->is_marked;
    case WISH_GRAPHS:
        return page->is_in_graph;
    default:
        return wish->kind == WISH_EVERYTHING && sum->rank.class != CLASS_UNUSED;
    }
}

/* False for a page that is to stay as it is. */
static bool plan_page(const struct residency *residency, const struct page *page,
                      const struct wish *wish, struct planned_page *planned)
{
    struct summary sum = summarize(residency, page, wish);
    *planned = (struct planned_page){page->address, PLAN_TO_LEAVE, sum.rank.class, sum.rank.order};
    if (page->place == PAGE_ON_CARD)
        return may_leave(page, &sum, wish);
    if (sum.rank.class == CLASS_UNUSED) {
        planned->role = PLAN_TO_DROP;
        return page->place == PAGE_ON_HOST && page->freed_at <= wish->settled_frees &&
               !residency_has_contents(residency, page);
    }
    planned->role = is_wanted(page, &sum, wish) ? PLAN_WANTED : PLAN_WANTED_SOON;
    planned->order = sum.used_at;
    return planned->role == PLAN_WANTED || (sum.rank.class == CLASS_COLD && !sum.has_block);
}

static int by_turn(const void *first, const void *second)
{
    const struct planned_page *a = first;
    const struct planned_page *b = second;
    int by_rank =
        a->class != b->class ? size_compare(a->class, b->class) : size_compare(a->order, b->order);
    if (a->role != b->role)
        return size_compare(a->role, b->role);
    if (by_rank == 0)
        return size_compare(a->address, b->address);
    return a->role == PLAN_TO_LEAVE ? by_rank : -by_rank;
}

struct move_plan residency_plan(const struct residency *residency, const struct wish *wish)
{
    struct move_plan plan = {.pages = malloc((residency->page_count + 1) * sizeof *plan.pages)};
    if (!plan.pages)
        return plan;
    FOR_EACH_PAGE_IN (page, residency, 0, UINT64_MAX)
        plan.count += plan_page(residency, page, wish, &plan.pages[plan.count]);
    qsort(plan.pages, plan.count, sizeof *plan.pages, by_turn);
    return plan;
}
