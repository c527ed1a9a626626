#pragma once

enum colour {
	RED,
	GREEN
};

struct order {
	enum colour colour;
};

int settle(enum colour colour, int count, const char *label);
