/* CUDA's streams, events and graphs. On the CPU, where a launch runs to its end, they are NULL and
 * their calls do nothing. Each call makes the context's GPU the thread's current one. */
#ifndef APPS_SCAN_STREAMS_H
#define APPS_SCAN_STREAMS_H

#include "headrace/headrace.h"

int stream_use_device(const hr_context *context);

/* The blocks of an `urgent` stream take a free SM before those of others. */
int stream_create(const hr_context *context, bool urgent, void **stream);
void stream_destroy(const hr_context *context, void *stream);

/* Copies between pinned and device memory, without waiting. */
int stream_copy(const hr_context *context, void *to, const void *from, size_t bytes, void *stream);

int event_create(const hr_context *context, void **event);
void event_destroy(const hr_context *context, void *event);
int event_record(const hr_context *context, void *event, void *stream);

/* Holds back the stream's later work, or the calling thread, until the event. */
int event_hold_stream(const hr_context *context, void *event, void *stream);
int event_wait(const hr_context *context, void *event);

/* What is enqueued between the beginning and the end does not run, but is kept as a CUDA graph.
 * End it even if that has failed: a `status` other than 0 is given back, and nothing is kept. */
int recording_begin(const hr_context *context, void *stream);
int recording_end(const hr_context *context, void *stream, int status, void **recording);
void recording_destroy(const hr_context *context, void *recording);

/* Enqueues all of it with one launch. */
int recording_play(const hr_context *context, void *recording, void *stream);

#endif
