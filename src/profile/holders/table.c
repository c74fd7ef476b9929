#include "profile/holders/table.h"

#include <stdlib.h>

void *holder_table_find(const struct holder_table *table, const void *key, size_t key_size)
{
    struct holder *holder;
    HASH_FIND(hh, table->by_key, key, key_size, holder);
    return holder;
}

void *holder_table_add(struct holder_table *table, const void *key, size_t key_size,
                       size_t record_size)
{
    struct holder *holder = calloc(1, record_size + key_size);
    if (!holder)
        return NULL;
    void *own_key = memcpy((char *)holder + record_size, key, key_size);
    HASH_ADD_KEYPTR(hh, table->by_key, own_key, key_size, holder);
    if (!HASH_WAS_ADDED(holder)) {
        free(holder);
        return NULL;
    }
    hash_grow_by_count(holder->hh.tbl);
    return holder;
}

struct holder_amount *holder_table_change(struct holder_table *table, struct holder *holder)
{
    holder->at_peak = holder_at_peak(table, holder);
    holder->last_change = ++table->changes;
    if (!holder->is_listed) {
        holder->is_listed = true;
        holder->next_listed = table->listed;
        table->listed = holder;
        table->listed_count++;
    }
    return &holder->now;
}

void holder_table_prune(struct holder_table *table)
{
    for (struct holder **link = &table->listed; *link;) {
        struct holder *holder = *link;
        if (holder_amount_is_empty(holder->now) &&
            holder_amount_is_empty(holder_at_peak(table, holder))) {
            holder->is_listed = false;
            *link = holder->next_listed;
            table->listed_count--;
        } else {
            link = &holder->next_listed;
        }
    }
}

void holder_table_clear(struct holder_table *table)
{
    struct holder *holder;
    HASH_DRAIN (table->by_key, holder)
        continue;
    *table = (struct holder_table){0};
}
