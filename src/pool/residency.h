/*
 * Which pages belong on the card, and which in host memory: "Paging" in docs/design.md. This
 * decides, and its caller acts. Time is counted in launches.
 */
#pragma once

#include "pool/pool.h"

enum page_place {
    PAGE_ON_CARD,
    PAGE_ON_HOST,
    PAGE_DROPPED /* it holds nothing, and its addresses have no memory */
};

/* The memory of two pages of one kind can be exchanged. */
struct page_kind {
    size_t size;
    uint32_t handle_types; /* these two are as the program gave them to cuMemCreate */
    uint32_t is_for_rdma;
};

/* Addresses whose memory moves as a whole. */
struct page {
    struct tree_node node; /* by address, while it may move */
    struct page *higher;   /* the next in that tree */
    uint64_t address;      /* 0 while it may not */
    struct page_kind kind;
    enum page_place place;
    bool is_in_graph;      /* which goes on using the addresses of its capture's temporaries */
    uint64_t freed_at;     /* the residency's `frees` when a tensor last left it */
    struct device *device; /* these two are the caller's */
    struct page_frame *frame;
};

enum buffer_kind {
    BUFFER_BLOCK,   /* all that is known of it is which launches name it */
    BUFFER_SEGMENT, /* PyTorch's. Its tensors take its place, once one of them is reported. */
    BUFFER_TENSOR
};

/* How a kernel goes through its arguments. */
enum kernel_kind {
    KERNEL_OTHER,     /* perhaps many times */
    KERNEL_STREAMING, /* once, so host memory costs it no more than a move would */
    KERNEL_OPTIMIZER  /* once, and it is the only kernel that uses some of them */
};

/* The order in which pages leave the card. A page is in the last class of any of its buffers. */
enum page_class {
    CLASS_UNUSED,
    CLASS_OPTIMIZER_STATE,
    CLASS_COLD,      /* such as activations; the oldest are needed last */
    CLASS_RECURRING, /* such as weights; those just used are needed last */
    CLASS_RECENT,
    CLASS_IN_GRAPH,
    CLASS_IN_USE /* leaves only in place of a failure */
};

/* Starts as all zero. */
struct residency {
    struct tree pages;
    struct tree buffers;
    size_t page_count;
    uint64_t now;           /* which the caller keeps up */
    uint64_t watched_since; /* launches before this went unseen */
    uint64_t frees;
    uint64_t settled_frees; /* these are long enough ago that their memory may be dropped */
    uint64_t wishes;
    bool lacks_a_buffer; /* for want of host memory, so any page may be in use */
};

/* What is to be on the card, and what may leave it for that. */
struct wish {
    enum {
        WISH_BUFFERS, /* those that were marked with its serial */
        WISH_GRAPHS,
        WISH_EVERYTHING,
        WISH_ROOM
    } kind;
    uint64_t serial;
    enum page_class last_to_leave;
    uint64_t idle_since;    /* what was last used before this may leave too */
    uint64_t settled_frees; /* an unused page leaves only if it was freed by then */
    bool spares_blocks;     /* those of BUFFER_BLOCK stay */
};

void residency_add_page(struct residency *residency, struct page *page);
void residency_remove_page(struct residency *residency, struct page *page);

/* The lowest that touches the addresses from `start` up to `end`, or NULL. */
struct page *residency_page_in(const struct residency *residency, uint64_t start, uint64_t end);

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is being declared
#define FOR_EACH_PAGE_IN(variable, residency, start, end)                  \
    for (struct page *variable = residency_page_in(residency, start, end); \
         (variable) && (variable)->address < (end); (variable) = (variable)->higher)
// NOLINTEND(bugprone-macro-parentheses)

/* These two take the pages that touch those addresses. */
bool residency_is_on_card(const struct residency *residency, uint64_t start, uint64_t end);
void residency_mark_in_graph(const struct residency *residency, uint64_t start, uint64_t end);

/*
 * It replaces the buffers that it overlaps. Until residency_hand_over
 * it holds nothing. Gives what it wishes for.
 */
struct wish residency_add_buffer(struct residency *residency, uint64_t address, size_t size,
                                 enum buffer_kind kind);
void residency_hand_over(struct residency *residency, uint64_t address);

/* For a new page of PyTorch's expandable segments. It does nothing where there are tensors. */
void residency_add_segment(struct residency *residency, const struct page *page);

/* PyTorch's reports. The first is false for a tensor inside a block that is not PyTorch's own. */
bool residency_follows_tensor(const struct residency *residency, uint64_t address);
void residency_remove_tensor(struct residency *residency, uint64_t address);

/* Removes the buffers of the blocks that have been freed, which is left until it matters. */
void residency_note_free_blocks(struct residency *residency, const struct pool *pool);

struct kernel_use {
    enum kernel_kind kind;
    const uint64_t *words; /* of its arguments; any that lies in a buffer is taken for a pointer */
    size_t count;
    bool is_captured;
};

/* Whether the launch names a buffer that is not wholly on the card. The first notes its uses too.
 */
bool residency_note_launch(struct residency *residency, const struct kernel_use *use,
                           struct wish *wish);
bool residency_names_host(const struct residency *residency, const struct kernel_use *use);

/* Whether the page holds anything that a move must copy. */
bool residency_has_contents(const struct residency *residency, const struct page *page);

/* Whether it has no buffer either. */
bool residency_is_unused(const struct residency *residency, const struct page *page);

/* Pages are named by address, so that the plan can outlast some of them. */
struct move_plan {
    struct planned_page {
        uint64_t address;
        enum planned_role {
            PLAN_WANTED,      /* the hottest first */
            PLAN_WANTED_SOON, /* the same */
            PLAN_TO_LEAVE,    /* the coldest first */
            PLAN_TO_DROP      /* it is in host memory, and holds nothing */
        } role;
        enum page_class class;
        uint64_t order;
    } *pages; /* by role; for the caller to free */
    size_t count;
};

/* Empty where the host has no memory. */
struct move_plan residency_plan(const struct residency *residency, const struct wish *wish);

/* Whether a page that was planned to leave still may. */
bool residency_may_leave(const struct residency *residency, const struct page *page,
                         const struct wish *wish);
