/* An intrusive ordered set with O(log n) expected operations. It never allocates. */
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
    struct tree_key key;
};

struct tree {
    struct tree_node *root;
};

void tree_insert(struct tree *tree, struct tree_node *node, struct tree_key key);

/* The node must be in the tree. */
void tree_remove(struct tree *tree, struct tree_node *node);

/* The nearest node at or above, and at or below, a key; NULL where there is none. */
struct tree_node *tree_ceiling(const struct tree *tree, struct tree_key key);
struct tree_node *tree_floor(const struct tree *tree, struct tree_key key);

struct tree_node *tree_first(const struct tree *tree);
struct tree_node *tree_next(const struct tree *tree, const struct tree_node *node);
