#include <criterion/criterion.h>

#include "../random.h"
#include "base/tree.h"

enum {
    NODES = 1 << 16
};

static struct tree_node nodes[NODES];

static struct tree_key key_of(size_t i)
{
    return (struct tree_key){i / 4, i % 4};
}

static struct tree_key key_of_node(const struct tree_node *node)
{
    return key_of((size_t)(node - nodes));
}

static uint32_t tier_of_node(const struct tree_node *node)
{
    return (uint32_t)(node - nodes) * 7 % 61;
}

#define PLAIN ((struct tree_order){.key = key_of_node})
#define TIERED ((struct tree_order){key_of_node, tier_of_node})

Test(tree, finds_the_same_neighbours_and_lowest_tier_as_a_scan)
{
    enum {
        USED = 200
    };
    struct tree tree = {0};
    bool present[USED] = {false};
    uint64_t state = 1;
    for (int step = 0; step < 3000; step++) {
        size_t i = random_below(&state, USED);
        if ((present[i] = !present[i]))
            tree_insert(&tree, TIERED, &nodes[i]);
        else
            tree_remove(&tree, TIERED, &nodes[i]);

        int wanted = (int)random_below(&state, USED);
        int above = wanted;
        int below = wanted;
        while (above < USED && !present[above])
            above++;
        while (below >= 0 && !present[below])
            below--;
        cr_assert_eq(tree_ceiling(&tree, TIERED, key_of(wanted)),
                     above < USED ? &nodes[above] : NULL);
        cr_assert_eq(tree_floor(&tree, TIERED, key_of(wanted)), below >= 0 ? &nodes[below] : NULL);

        size_t lower_than_root = 0;
        for (size_t j = 0; j < USED; j++)
            lower_than_root += present[j] && tier_of_node(&nodes[j]) < tier_of_node(tree.root);
        cr_assert_eq(lower_than_root, 0);
    }
}

static int height(const struct tree_node *node) // NOLINT(misc-no-recursion)
{
    if (!node)
        return 0;
    int left = height(node->left);
    int right = height(node->right);
    return 1 + (left > right ? left : right);
}

Test(tree, stays_shallow_when_keys_and_nodes_come_in_order)
{
    struct tree tree = {0};
    for (size_t i = 0; i < NODES; i++)
        tree_insert(&tree, PLAIN, &nodes[i]);
    cr_assert_lt(height(tree.root), 4 * 16);
}
