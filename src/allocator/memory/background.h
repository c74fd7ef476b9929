/*
 * The thread that calls the driver on our own account. It gives back idle segments, answers
 * other processes and writes the status file; for a log, it samples the card and collects copies.
 * Hold no lock.
 */
#pragma once

#include "allocator/device/device.h"

/* Only the first call counts. */
void background_start(void);

/* For one job of a higher layer. From now on it is called for each device, several times a second.
 */
void background_add_task(void (*task)(struct device *device));

/* After the device has taken a segment. Shows its cache to other processes. */
void background_watch(struct device *device);
