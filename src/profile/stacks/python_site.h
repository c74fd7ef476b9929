/*
 * The calling thread's line, cheaply enough for every large tensor: only three frames are named.
 *
 * It counts the program's steps too. A step ends where the thread moves to another line, into or
 * out of a call of a torch.nn.Module, or past a backward pass. Lines inside such a call do not
 * count, or else activations would grow "from step to step" as the layers go by.
 */
#pragma once

#include "profile/live/call_site.h"

/* Fills in all but the library. Hold no lock. */
void python_site_find(struct call_site *site);
