/*
 * Open stream captures. cuCtxSynchronize destroys every capture in its context, even those that
 * allow a free, so it runs only while none is open and none can begin.
 */
#pragma once

#include "allocator/device/context.h"
#include "profile/verdict/framework.h"

struct capture;

/* Around the driver's call that begins a capture. capture_begun passes the result through. */
struct capture *capture_beginning(CUstream stream, const struct context *of_stream,
                                  enum framework begun_by);
CUresult capture_begun(struct capture *capture, CUresult result);

/* Around a driver call that ends the stream's capture, or destroys the stream. */
struct capture *capture_ending(CUstream stream, const struct context *current);
CUresult capture_ended(struct capture *capture, CUresult result);

/* For the captures that went down with a context. */
void capture_forget(const struct context *context);

bool capture_any_open(void);

/* Whether one is open that another has begun, of which the framework knows nothing. */
bool capture_any_open_outside(enum framework framework);

/* None also where the driver does not say. It is asked only while some capture is open. */
CUstreamCaptureStatus capture_status(CUstream stream);

/* True also where the driver does not say. */
bool capture_may_be_on(CUstream stream);

/*
 * False where a capture is open. Otherwise none begins in the context until capture_allow.
 * Both need the device's lock.
 */
bool capture_forbid(struct context *context);
void capture_allow(struct context *context);

/* The same for every context, with no lock. A capture waits for a few seconds at most. */
bool capture_forbid_all(void);
void capture_allow_all(void);
