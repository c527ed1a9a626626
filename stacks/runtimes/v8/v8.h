/* JavaScript frames in Node.js. */
#pragma once

extern const struct runtime v8_runtime;
