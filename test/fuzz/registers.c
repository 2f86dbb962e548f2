/*
 * registers.c
 *	  Fuzz targets for a shared filter's register, and for the marks that a commit stages.
 */
#include "postgres.h"

#include "fuzz.h"
#include "shared/staging.h"
#include "store/open.h"

static char *
format_register(const Register *parsed)
{
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	appendStringInfoString(&text, "register 1\n");
	foreach(cell, parsed->users)
		appendStringInfoString(&text, user_entry_format(lfirst(cell)));
	foreach(cell, parsed->staged)
		appendStringInfoString(&text, staged_entry_format(lfirst(cell)));
	return text.data;
}

void
fuzz_register(const char *bytes, size_t length)
{
	Register parsed;
	Register reread;
	char *text;

	if (!register_parse(bytes, length, &parsed))
		return;
	text = format_register(&parsed);
	REQUIRE(register_parse(text, strlen(text), &reread));
	REQUIRE(strcmp(text, format_register(&reread)) == 0);
}

/* Touch what a write would.  The sanitizer sees a value or a cell that is out of bounds. */
static void
use_marks(const StoreCall *call, Marks marks)
{
	const Layout *layout = call->store->layout;
	const Layer *layer = &call->generation->definition.layers[0];
	uint8 *block = palloc0(layer->block_bytes);
	uint32 cells[MAX_HASHES];

	for (int i = 0; i < marks.count; i++)
	{
		const uint8 *mark = store_mark(call->store, marks, i);

		if (layout->marks_values)
			pfree(pnstrdup(value_of_mark(mark).bytes, value_of_mark(mark).length));
		else
			REQUIRE(layout->locate(layout, layer, mark, cells) < layer->blocks);
		for (int h = 0; !layout->marks_values && h < layer->hashes; h++)
			cell_raise(block, cells[h], 1);
	}
}

/* The first byte chooses a layout, and the rest is the key's value. */
void
fuzz_staged(const char *bytes, size_t length)
{
	static const char *const layouts[][7] = {
		{"bits", "10", "hashes", "2", "digest", "none"},
		{"bits", "10", "blocks", "3"},
		{"layout", "keyed", "capacity", "100", "error_rate", "0.1"},
		{"layout", "native", "capacity", "100"},
	};
	List *list = options_append(NIL, "key", "k");
	StoreCall call = {.generation = palloc(sizeof(Generation))};
	FilterOptions options;
	Marks inserts;
	Marks removals;

	if (length == 0)
		return;
	for (const char *const *word = layouts[(uint8) bytes[0] % lengthof(layouts)]; *word; word += 2)
		list = options_append(list, word[0], pstrdup(word[1]));
	filter_options_parse(list, &options);
	call.store = store_open(&options, call.generation);
	if (!staged_marks_parse(&call, bytes + 1, length - 1, 0, &inserts, &removals))
		return;
	use_marks(&call, inserts);
	use_marks(&call, removals);
}
