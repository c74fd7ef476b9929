/* Numbers as people read them. Each result lives until the end of the full expression. */
#pragma once

#include "base/size.h"

/* "850 ns", "41.2 us", "3.50 s", "12.1 min". */
struct size_text words_time(double nanoseconds);

/* "2026-01-02 03:04:05 UTC", for nanoseconds since 1970; 0 is not known. */
struct size_text words_date(uint64_t wall_time);

/* "1,048,576". */
struct size_text words_count(uint64_t count);

/* "99.5%", rounded down so that only all is 100%; "-" of nothing. */
struct size_text words_share(uint64_t part, uint64_t whole);

#define TIME_TEXT(nanoseconds) (words_time((double)(nanoseconds)).text)
#define DATE_TEXT(wall_time) (words_date(wall_time).text)
#define COUNT_TEXT(count) (words_count(count).text)
#define SHARE_TEXT(part, whole) (words_share(part, whole).text)

/* Two arguments, for "%s %s". */
#define COUNT_OF(count, one, many) COUNT_TEXT(count), (count) == 1 ? (one) : (many)
