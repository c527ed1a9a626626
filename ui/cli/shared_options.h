/* The options that several commands take. Their config is a struct options. */
#pragma once
#include "base/option.h"

extern const struct option_table shared_options;
