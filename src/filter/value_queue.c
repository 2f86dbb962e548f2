/*
 * value_queue.c
 *	  Adding values in runs, since vector code hashes many in the time of a few.
 */
#include "postgres.h"

#include "filter/filter.h"
#include "filter/value_queue.h"

void
value_queue_flush(ValueQueue *queue, const Handle *handle)
{
	uint8 marks[QUEUE_VALUES * MAX_MARK_BYTES];
	bool results[QUEUE_VALUES];
	int count = queue->count;
	Layout used;
	int hashed;

	queue->count = 0;
	queue->used = 0;
	if (count == 0)
		return;
	if (handle->options.owned)
	{
		filter_apply_many(handle, OPERATION_ADD, queue->inputs, count, results);
		return;
	}

	/* A shared filter would look the values up if it were given them all at once. */
	used = *filter_layout(handle);
	hashed = layout_mark_many(filter_layout(handle), queue->inputs, count, marks);
	for (int i = 0; i < count; i++)
	{
		FilterValue value;

		filter_value_init(&value, queue->inputs[i]);
		if (i < hashed)
		{
			memcpy(value.mark, marks + (size_t) i * used.mark_bytes, used.mark_bytes);
			value.can_be_seen = true;
			filter_value_note_mark(&value, &used);
		}
		filter_add(handle, &value);
	}
}
