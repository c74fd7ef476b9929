/* Copies and memsets that leave their block. */
#pragma once

/* For each function that the driver has: a call that fits succeeds, and no other does. */
void expect_every_variant_to_keep_its_bounds(void);
