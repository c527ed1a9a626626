/* A script's text, made ready for the lexer. */
#pragma once
#include "d/script.h"

/* Appends the text as UTF-8, without a byte-order mark or carriage returns, and for a file under
 * the cpp option, as the C preprocessor leaves it. The preprocessor's messages go to standard
 * error. */
bool preprocess(const struct script_source *source, const struct script_options *options,
                struct buffer *out, struct error *err);
