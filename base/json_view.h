/* Reading a large JSON text where it lies. A jansson tree takes 10 to 80 times the memory of its
 * text, so this walks the brackets itself, and gives jansson only the unusual strings and numbers.
 * Each level of nesting that is entered scans its part of the text once more. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

/* The text of one value, borrowed from a text that json_view_check has accepted. A zeroed view is
 * a value that is absent, and every function here takes one. */
struct json_view {
	const char *start, *end;
};

enum json_view_type {
	VIEW_ABSENT,
	VIEW_NULL,
	VIEW_FALSE,
	VIEW_TRUE,
	VIEW_NUMBER,
	VIEW_STRING,
	VIEW_ARRAY,
	VIEW_OBJECT,
};

struct json_fault {
	enum {
		FAULT_SYNTAX,
		FAULT_CUT_SHORT,
		FAULT_MORE_TEXT, /* after a whole value */
	} kind;
	size_t line, column;
	char what[160];
};

/* Checks that untrusted text is one JSON value, and gives the view of that. */
bool json_view_check(const char *text, size_t size, struct json_view *whole,
                     struct json_fault *fault);

enum json_view_type json_view_type(struct json_view view);
char *json_view_string(struct json_view view); /* the caller frees it; NULL if it is no string */

/* For a view that is a string: writes its text and a NUL, and returns the byte after those. */
size_t json_view_string_room(struct json_view view);
char *json_view_copy_string(struct json_view view, char *out);

bool json_view_number(struct json_view view, double *number);

/* Also true for a whole number that is spelled as 1.7e+18, as tools that reformat JSON do. */
bool json_view_integer(struct json_view view, int64_t *number);

/* Moves *item, which starts zeroed, to an array's next element. False after the last. */
bool json_view_next(struct json_view array, struct json_view *item);

struct json_member {
	const char *name;
	size_t length;
	char *decoded; /* the name, if it was spelled with escapes */
	struct json_view value;
};

struct json_members {
	VEC(struct json_member) list;
	const char *repeated; /* a name that was asked for, and is there twice; borrowed */
};

struct json_members json_members_of(struct json_view object); /* none if it is no object */
struct json_view json_members_get(struct json_members *members, const char *name);
void json_members_free(struct json_members *members);
