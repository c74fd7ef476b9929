/*
 * An intrusive ordered set that never allocates. It is a treap whose priorities are hashes of the
 * nodes' addresses, so operations take O(log n) expected and need no random state. Nodes store no
 * key; all of it is inline, so that reading a key from the enclosing record costs no call.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Ordered by major, then minor. The keys of one tree are unique. */
struct tree_key {
    uint64_t major;
    uint64_t minor;
};

struct tree_node {
    struct tree_node *left;
    struct tree_node *right;
};

struct tree {
    struct tree_node *root;
};

/* A tree is always given the same order, and a node in it keeps its key and its tier. */
struct tree_order {
    struct tree_key (*key)(const struct tree_node *node);
    /* Optional. The root is then of the lowest tier, and each tier in use can add to the depth. */
    uint32_t (*tier)(const struct tree_node *node);
};

#define TREE_INLINE static inline __attribute__((always_inline))

TREE_INLINE bool tree_precedes(struct tree_key a, struct tree_key b)
{
    return a.major != b.major ? a.major < b.major : a.minor < b.minor;
}

/* Lower is nearer the root. One round of mixing would leave evenly spaced nodes in a pattern. */
TREE_INLINE uint64_t tree_rank(struct tree_order order, const struct tree_node *node)
{
    const uint64_t golden_ratio = 0x9E3779B97F4A7C15U;
    uint64_t mixed = (uintptr_t)node * golden_ratio;
    uint64_t tier = order.tier ? order.tier(node) : 0;
    return tier << 32 | ((mixed ^ (mixed >> 32)) * golden_ratio) >> 32;
}

TREE_INLINE struct tree_node **tree_link_towards(struct tree_order order, struct tree_node *node,
                                                 struct tree_key key)
{
    return tree_precedes(key, order.key(node)) ? &node->left : &node->right;
}

TREE_INLINE void tree_insert(struct tree *tree, struct tree_order order, struct tree_node *node)
{
    struct tree_key key = order.key(node);
    struct tree_node **link = &tree->root;
    while (*link && tree_rank(order, *link) < tree_rank(order, node))
        link = tree_link_towards(order, *link, key);

    /* The displaced subtree is dealt out to the new node's two sides. */
    struct tree_node **below = &node->left;
    struct tree_node **above = &node->right;
    for (struct tree_node *rest = *link; rest;) {
        if (tree_precedes(order.key(rest), key)) {
            *below = rest;
            below = &rest->right;
            rest = rest->right;
        } else {
            *above = rest;
            above = &rest->left;
            rest = rest->left;
        }
    }
    *below = NULL;
    *above = NULL;
    *link = node;
}

/* The node must be in the tree. */
TREE_INLINE void tree_remove(struct tree *tree, struct tree_order order, struct tree_node *node)
{
    struct tree_node **link = &tree->root;
    while (*link != node)
        link = tree_link_towards(order, *link, order.key(node));

    struct tree_node *below = node->left;
    struct tree_node *above = node->right;
    while (below && above) {
        if (tree_rank(order, below) < tree_rank(order, above)) {
            *link = below;
            link = &below->right;
            below = below->right;
        } else {
            *link = above;
            link = &above->left;
            above = above->left;
        }
    }
    *link = below ? below : above;
}

/* The nearest node at or above a key, or NULL. */
TREE_INLINE struct tree_node *tree_ceiling(const struct tree *tree, struct tree_order order,
                                           struct tree_key key)
{
    struct tree_node *nearest = NULL;
    for (struct tree_node *node = tree->root; node;) {
        if (tree_precedes(order.key(node), key)) {
            node = node->right;
        } else {
            nearest = node;
            node = node->left;
        }
    }
    return nearest;
}

/* The nearest node at or below a key, or NULL. */
TREE_INLINE struct tree_node *tree_floor(const struct tree *tree, struct tree_order order,
                                         struct tree_key key)
{
    struct tree_node *nearest = NULL;
    for (struct tree_node *node = tree->root; node;) {
        if (tree_precedes(key, order.key(node))) {
            node = node->left;
        } else {
            nearest = node;
            node = node->right;
        }
    }
    return nearest;
}

TREE_INLINE struct tree_node *tree_first(const struct tree *tree, struct tree_order order)
{
    return tree_ceiling(tree, order, (struct tree_key){0, 0});
}

TREE_INLINE struct tree_node *tree_next(const struct tree *tree, struct tree_order order,
                                        const struct tree_node *node)
{
    struct tree_key after = order.key(node);
    after.minor++;
    return tree_ceiling(tree, order, after);
}
