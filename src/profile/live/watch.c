#include "profile/live/watch.h"

atomic_uint watch_set;
