/*
 * value_queue.h
 *	  Values that wait to be added to a filter together.
 */
#ifndef FILTER_VALUE_QUEUE_H
#define FILTER_VALUE_QUEUE_H

#include "filter/handle.h"

#define QUEUE_VALUES 64

/* Look-ups miss a queued value, so there must be none before the queue is flushed. */
typedef struct ValueQueue
{
	int count;
	size_t used;
	HashInput inputs[QUEUE_VALUES];
	char bytes[QUEUE_VALUES * 256];
} ValueQueue;

/* Copy a value into the queue.  Returns false if there is no room for it. */
static inline bool
value_queue_push(ValueQueue *queue, HashInput input)
{
	if (queue->count == QUEUE_VALUES || input.length > sizeof(queue->bytes) - queue->used)
		return false;
	input.bytes = memcpy(queue->bytes + queue->used, input.bytes, input.length);
	queue->inputs[queue->count++] = input;
	queue->used += input.length;
	return true;
}

/* Add the queued values to the filter, and empty the queue. */
extern void value_queue_flush(ValueQueue *queue, const Handle *handle);

#endif
