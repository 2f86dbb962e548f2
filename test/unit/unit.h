/*
 * unit.h
 *	  What the unit tests share: TAP output and sample values.
 */
#ifndef TEST_UNIT_H
#define TEST_UNIT_H

#include "bloom/layout.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) ((int) (sizeof(array) / sizeof((array)[0])))

static int tests_run;
static int tests_failed;

__attribute__((format(printf, 2, 3))) static inline void
ok(bool passed, const char *format, ...)
{
	va_list arguments;

	tests_failed += !passed;
	printf("%s %d - ", passed ? "ok" : "not ok", ++tests_run);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
}

static inline int
done_testing(void)
{
	printf("1..%d\n", tests_run);
	return tests_failed > 0;
}

static inline MarkStatus
mark_text(const Layout *layout, const char *text, uint8_t *mark)
{
	HashInput input = {.bytes = text, .length = strlen(text), .is_text = true};

	return layout->mark(layout, &input, mark);
}

static inline void
mark_url(const Layout *layout, int number, uint8_t *mark)
{
	char url[64];

	snprintf(url, sizeof(url), "https://example.org/%d", number);
	mark_text(layout, url, mark);
}

/* A layer's blocks, end to end, after adding the URLs numbered below "count". */
static inline uint8_t *
filled_layer(const Layout *layout, const Layer *layer, int count)
{
	uint8_t *bytes = calloc(layer_bytes(layer), 1);

	for (int number = 0; number < count; number++)
	{
		uint8_t mark[MAX_MARK_BYTES];
		uint32_t cells[MAX_HASHES];
		size_t block;

		mark_url(layout, number, mark);
		block = layout->locate(layout, layer, mark, cells);
		for (int h = 0; h < layer->hashes; h++)
			cell_raise(bytes + block * layer->block_bytes, cells[h], layer->cell_bits);
	}
	return bytes;
}

/* How many of "count" URLs, numbered from "first", one batched probe finds. */
static inline int
count_found(const Layout *layout, const Layer *layer, const uint8_t *bytes, int first, int count)
{
	uint8_t *marks = calloc(count, layout->mark_bytes);
	int *counts = calloc(count, sizeof(int));
	int found = 0;

	for (int i = 0; i < count; i++)
		mark_url(layout, first + i, marks + (size_t) i * layout->mark_bytes);
	layout->probe(layout, layer, bytes, marks, count, counts);
	for (int i = 0; i < count; i++)
		found += counts[i] > 0;
	free(counts);
	free(marks);
	return found;
}

#endif
