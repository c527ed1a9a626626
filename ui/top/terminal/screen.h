/* The terminal, through ncurses: it shows canvases and reads keys. A process has one screen, and
 * while it is open must not fork a child that lives on. The terminal is restored even after a
 * crash. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct canvas;
struct error;

/* Whether standard output is a terminal that can be drawn on, with a keyboard to go with it. */
bool screen_is_possible(void);

bool screen_open(struct error *err);
void screen_close(void); /* harmless if it is not open */

/* Makes the canvas blank, and of the terminal's size. */
void screen_prepare(struct canvas *canvas);
void screen_show(const struct canvas *canvas);
void screen_repaint(void); /* makes the next screen_show redraw everything */

/* Waits for a key, a change of size, `fd` (unless it is -1) to be readable, or the time-out. False
 * if the terminal has gone, or SIGINT, SIGTERM or SIGHUP has come. */
bool screen_wait(int fd, int timeout_ms);

/* The next key of ui/top/terminal/keys.h, or PRESS_NONE. Never blocks. */
uint32_t screen_key(void);

/* Gives the terminal back, stops this process alone, and returns once it is continued. */
void screen_suspend(void);
