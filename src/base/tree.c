/* A treap. A node's priority is a hash of its address, so it needs no random state. */
#include "base/tree.h"

static bool precedes(struct tree_key a, struct tree_key b)
{
    return a.major != b.major ? a.major < b.major : a.minor < b.minor;
}

/* Two rounds, because one multiplication leaves evenly spaced nodes in a pattern. */
static uint64_t priority(const struct tree_node *node)
{
    const uint64_t golden_ratio = 0x9E3779B97F4A7C15U;
    uint64_t mixed = (uintptr_t)node * golden_ratio;
    return (mixed ^ (mixed >> 32)) * golden_ratio;
}

static struct tree_node **link_towards(struct tree_node *node, struct tree_key key)
{
    return precedes(key, node->key) ? &node->left : &node->right;
}

void tree_insert(struct tree *tree, struct tree_node *node, struct tree_key key)
{
    struct tree_node **link = &tree->root;
    while (*link && priority(*link) > priority(node))
        link = link_towards(*link, key);

    /* The displaced subtree is dealt out to the new node's two sides. */
    struct tree_node **below = &node->left;
    struct tree_node **above = &node->right;
    for (struct tree_node *rest = *link; rest;) {
        if (precedes(rest->key, key)) {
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
    node->key = key;
    *link = node;
}

void tree_remove(struct tree *tree, struct tree_node *node)
{
    struct tree_node **link = &tree->root;
    while (*link != node)
        link = link_towards(*link, node->key);

    struct tree_node *below = node->left;
    struct tree_node *above = node->right;
    while (below && above) {
        if (priority(below) > priority(above)) {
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

struct tree_node *tree_ceiling(const struct tree *tree, struct tree_key key)
{
    struct tree_node *nearest = NULL;
    for (struct tree_node *node = tree->root; node;) {
        if (precedes(node->key, key)) {
            node = node->right;
        } else {
            nearest = node;
            node = node->left;
        }
    }
    return nearest;
}

struct tree_node *tree_floor(const struct tree *tree, struct tree_key key)
{
    struct tree_node *nearest = NULL;
    for (struct tree_node *node = tree->root; node;) {
        if (precedes(key, node->key)) {
            node = node->left;
        } else {
            nearest = node;
            node = node->right;
        }
    }
    return nearest;
}

struct tree_node *tree_first(const struct tree *tree)
{
    return tree_ceiling(tree, (struct tree_key){0, 0});
}

struct tree_node *tree_next(const struct tree *tree, const struct tree_node *node)
{
    struct tree_key after = {node->key.major, node->key.minor + 1};
    return tree_ceiling(tree, after);
}
