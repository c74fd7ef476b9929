#include "cli/export/pickle.h"

#include "base/hash.h"
#include "cli/common/host.h"

/* Python's pickletools describes them. */
enum opcode {
    PROTO = 0x80,
    STOP = '.',
    MARK = '(',
    BININT = 'J',
    LONG1 = 0x8a,
    BINUNICODE = 'X',
    EMPTY_DICT = '}',
    SETITEMS = 'u',
    EMPTY_LIST = ']',
    APPEND = 'a',
    MEMOIZE = 0x94,
    BINGET = 'h',
    LONG_BINGET = 'j'
};

struct remembered {
    uint64_t key;
    uint32_t place;
    UT_hash_handle hh;
};

static void put_little_endian(struct pickle *pickle, uint64_t number, unsigned bytes)
{
    for (; bytes > 0; bytes--, number >>= 8)
        putc_unlocked((int)(number & 0xff), pickle->out);
}

static void put(struct pickle *pickle, enum opcode opcode, uint64_t argument, unsigned bytes)
{
    putc_unlocked((int)opcode, pickle->out);
    put_little_endian(pickle, argument, bytes);
}

struct pickle pickle_begin(FILE *out)
{
    struct pickle pickle = {.out = out};
    put(&pickle, PROTO, 4, 1);
    return pickle;
}

void pickle_end(struct pickle *pickle)
{
    struct remembered *value;
    put(pickle, STOP, 0, 0);
    HASH_DRAIN (pickle->remembered, value)
        continue;
}

void pickle_number(struct pickle *pickle, uint64_t number)
{
    if (number <= INT32_MAX) {
        put(pickle, BININT, number, 4);
        return;
    }
    unsigned bytes = number <= INT64_MAX ? 8 : 9; /* it has a sign */
    put(pickle, LONG1, bytes, 1);
    put_little_endian(pickle, number, bytes);
}

static void put_text(struct pickle *pickle, const char *text)
{
    OWNED char *printable = host_printable(text);
    put(pickle, BINUNICODE, strlen(printable), 4);
    fputs(printable, pickle->out);
}

void pickle_word(struct pickle *pickle, const char *word)
{
    if (pickle_repeat(pickle, word))
        return;
    put_text(pickle, word);
    pickle_remember(pickle, word);
}

void pickle_open_dict(struct pickle *pickle)
{
    put(pickle, EMPTY_DICT, 0, 0);
    put(pickle, MARK, 0, 0);
}

void pickle_close_dict(struct pickle *pickle)
{
    put(pickle, SETITEMS, 0, 0);
}

void pickle_open_list(struct pickle *pickle)
{
    put(pickle, EMPTY_LIST, 0, 0);
}

void pickle_append(struct pickle *pickle)
{
    put(pickle, APPEND, 0, 0);
}

bool pickle_repeat(struct pickle *pickle, const void *key)
{
    uint64_t address = (uintptr_t)key;
    struct remembered *value;
    HASH_FIND(hh, pickle->remembered, &address, sizeof address, value);
    if (value && value->place <= UINT8_MAX)
        put(pickle, BINGET, value->place, 1);
    else if (value)
        put(pickle, LONG_BINGET, value->place, 4);
    return value;
}

void pickle_remember(struct pickle *pickle, const void *key)
{
    struct remembered *value = HOST_NEW(struct remembered);
    *value = (struct remembered){(uintptr_t)key, .place = HASH_COUNT(pickle->remembered)};
    HOST_HASH_ADD(pickle->remembered, key, value);
    put(pickle, MEMOIZE, 0, 0);
}
