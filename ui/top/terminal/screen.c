#include "ui/top/terminal/screen.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <fcntl.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "ui/top/terminal/canvas.h"
#include "ui/top/terminal/keys.h"

/* This comes last, since it defines macros for everyday words such as "lines". */
#include <term.h>

enum {
	ESCAPE_DELAY_MS = 25
};

/* ncurses sets handlers for some of these, and never takes them away. */
static const int watched_signals[] = {SIGWINCH, SIGTSTP, SIGCONT, SIGINT, SIGTERM, SIGHUP};
static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGQUIT};

static struct {
	SCREEN *curses;
	FILE *keyboard;
	int signals;
	sigset_t old_mask;
	struct sigaction old_actions[NSIG];
	struct termios old_modes;
	char reset[256]; /* the escape sequences that restore the terminal */
	attr_t attributes[STYLE_COUNT];
	struct canvas shown;
} screen;

static int open_keyboard(void)
{
	return isatty(STDIN_FILENO) ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
	                            : open("/dev/tty", O_RDWR | O_CLOEXEC);
}

bool screen_is_possible(void)
{
	int problem, keyboard = isatty(STDOUT_FILENO) ? open_keyboard() : -1;

	if (keyboard < 0)
		return false;
	close(keyboard);
	if (setupterm(NULL, STDOUT_FILENO, &problem) != OK)
		return false;

	bool can_move = tigetstr("cup");

	del_curterm(cur_term);
	return can_move;
}

static void on_fatal_signal(int number)
{
	file_write_all(STDOUT_FILENO, screen.reset, strlen(screen.reset));
	tcsetattr(STDOUT_FILENO, TCSANOW, &screen.old_modes);
	sigaction(number, &screen.old_actions[number], NULL);
	raise(number);
}

static void take_signals(void)
{
	sigset_t watched;

	sigemptyset(&watched);
	for (size_t i = 0; i < ARRAY_SIZE(watched_signals); i++) {
		sigaddset(&watched, watched_signals[i]);
		sigaction(watched_signals[i], NULL, &screen.old_actions[watched_signals[i]]);
	}
	sigprocmask(SIG_BLOCK, &watched, &screen.old_mask);
	screen.signals = signalfd(-1, &watched, SFD_NONBLOCK | SFD_CLOEXEC);
	for (size_t i = 0; i < ARRAY_SIZE(fatal_signals); i++)
		sigaction(fatal_signals[i], &(struct sigaction){.sa_handler = on_fatal_signal},
		          &screen.old_actions[fatal_signals[i]]);
}

static void return_signals(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(watched_signals); i++)
		sigaction(watched_signals[i], &screen.old_actions[watched_signals[i]], NULL);
	for (size_t i = 0; i < ARRAY_SIZE(fatal_signals); i++)
		sigaction(fatal_signals[i], &screen.old_actions[fatal_signals[i]], NULL);
	if (screen.signals >= 0)
		close(screen.signals);
	sigprocmask(SIG_SETMASK, &screen.old_mask, NULL);
}

static void remember_reset(void)
{
	static const char *const names[] = {"sgr0", "cnorm", "rmkx", "rmcup"};

	screen.reset[0] = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const char *text = tigetstr(names[i]);
		size_t used = strlen(screen.reset);

		if (text)
			snprintf(screen.reset + used, sizeof(screen.reset) - used, "%s", text);
	}
}

static void choose_styles(void)
{
	static const struct {
		attr_t plain, coloured;
		short basic, rich; /* of 8 colours, and of 256; -1 is the user's own */
	} styles[STYLE_COUNT] = {
	        [STYLE_PLAIN] = {A_NORMAL, A_NORMAL, -1, -1},
	        [STYLE_DIM] = {A_NORMAL, A_NORMAL, -1, 244},
	        [STYLE_BOLD] = {A_BOLD, A_BOLD, -1, -1},
	        [STYLE_ACCENT] = {A_NORMAL, A_NORMAL, COLOR_CYAN, COLOR_CYAN},
	        [STYLE_HEADING] = {A_BOLD, A_BOLD, COLOR_CYAN, COLOR_CYAN},
	        [STYLE_CURSOR] = {A_REVERSE, A_REVERSE, -1, -1},
	        [STYLE_WARNING] = {A_BOLD, A_NORMAL, COLOR_YELLOW, COLOR_YELLOW},
	        [STYLE_ALERT] = {A_REVERSE | A_BOLD, A_REVERSE | A_BOLD, COLOR_RED, COLOR_RED},
	        [STYLE_HEAT] = {A_NORMAL, A_NORMAL, COLOR_YELLOW, 179},
	        [STYLE_HEAT + 1] = {A_NORMAL, A_NORMAL, COLOR_YELLOW, 214},
	        [STYLE_HEAT + 2] = {A_NORMAL, A_NORMAL, COLOR_RED, 208},
	        [STYLE_HEAT + 3] = {A_NORMAL, A_NORMAL, COLOR_RED, 202},
	};
	const char *no_colour = getenv("NO_COLOR");
	bool colour = !(no_colour && *no_colour) && has_colors() && start_color() == OK &&
	              use_default_colors() == OK;

	for (int i = 0; i < STYLE_COUNT; i++) {
		short ink = (short)(COLORS >= 256 ? styles[i].rich : styles[i].basic);

		screen.attributes[i] = colour ? styles[i].coloured : styles[i].plain;
		if (colour && ink >= 0 && init_pair((short)(i + 1), ink, -1) == OK)
			screen.attributes[i] |= COLOR_PAIR(i + 1);
	}
}

static void follow_size(void)
{
	struct winsize size;

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
		resize_term(size.ws_row, size.ws_col);
	screen_repaint();
}

bool screen_open(struct error *err)
{
	int keyboard = open_keyboard();

	screen.keyboard = keyboard < 0 ? NULL : fdopen(keyboard, "r");
	if (!screen.keyboard)
		return error_set(err, "cannot read the keyboard; run sonde top in a terminal");
	setlocale(LC_CTYPE, "");
	tcgetattr(STDOUT_FILENO, &screen.old_modes);
	take_signals();
	screen.curses = newterm(NULL, stdout, screen.keyboard);
	if (!screen.curses) {
		return_signals();
		fclose(screen.keyboard);
		return error_set(err, "cannot draw on this terminal; check the variable TERM");
	}
	remember_reset();
	choose_styles();
	raw();
	noecho();
	keypad(stdscr, TRUE);
	nodelay(stdscr, TRUE);
	set_escdelay(ESCAPE_DELAY_MS);
	typeahead(-1);
	curs_set(0);
	follow_size();
	return true;
}

void screen_close(void)
{
	if (!screen.curses)
		return;
	endwin();
	delscreen(screen.curses);
	screen.curses = NULL;
	fclose(screen.keyboard);
	canvas_free(&screen.shown);
	return_signals();
}

void screen_prepare(struct canvas *canvas)
{
	canvas_reset(canvas, getmaxx(stdscr), getmaxy(stdscr));
}

static void show_line(const struct canvas *canvas, int y)
{
	for (int x = 0; x < canvas->width; x++) {
		const struct cell *cell = canvas_cell(canvas, x, y);

		if (!cell->text[0])
			continue;
		attrset(screen.attributes[cell->style]);
		mvaddstr(y, x, cell->text);
	}
}

void screen_show(const struct canvas *canvas)
{
	size_t line_size = (size_t)canvas->width * sizeof(struct cell);

	if (screen.shown.width != canvas->width || screen.shown.height != canvas->height) {
		canvas_reset(&screen.shown, canvas->width, canvas->height);
		attrset(A_NORMAL);
		clear();
	}
	for (int y = 0; y < canvas->height; y++) {
		struct cell *old = canvas_cell(&screen.shown, 0, y);

		if (memcmp(old, canvas_cell(canvas, 0, y), line_size) != 0) {
			show_line(canvas, y);
			memcpy(old, canvas_cell(canvas, 0, y), line_size);
		}
	}
	refresh();
}

void screen_repaint(void)
{
	canvas_free(&screen.shown);
}

void screen_suspend(void)
{
	endwin();
	kill(getpid(), SIGSTOP);
	follow_size();
}

static bool handle_signals(void)
{
	struct signalfd_siginfo info;

	while (read(screen.signals, &info, sizeof(info)) == sizeof(info)) {
		if (info.ssi_signo == SIGTSTP) {
			screen_suspend();
		} else if (info.ssi_signo == SIGCONT) {
			/* While we were stopped, the shell has set its own terminal modes. */
			if (!isendwin())
				endwin();
			follow_size();
		} else if (info.ssi_signo == SIGWINCH) {
			follow_size();
		} else {
			return false;
		}
	}
	return true;
}

bool screen_wait(int fd, int timeout_ms)
{
	struct pollfd fds[] = {{.fd = fileno(screen.keyboard), .events = POLLIN},
	                       {.fd = screen.signals, .events = POLLIN},
	                       {.fd = fd, .events = POLLIN}};

	poll(fds, ARRAY_SIZE(fds), timeout_ms);
	if (fds[0].revents & (POLLHUP | POLLERR | POLLNVAL))
		return false;
	return !fds[1].revents || handle_signals();
}

static uint32_t translate(wint_t code)
{
	static const struct {
		wint_t code;
		enum press press;
	} keys[] = {
	        {KEY_UP, PRESS_UP},         {KEY_DOWN, PRESS_DOWN},
	        {KEY_LEFT, PRESS_LEFT},     {KEY_RIGHT, PRESS_RIGHT},
	        {KEY_PPAGE, PRESS_PAGE_UP}, {KEY_NPAGE, PRESS_PAGE_DOWN},
	        {KEY_HOME, PRESS_HOME},     {KEY_END, PRESS_END},
	        {KEY_DC, PRESS_DELETE},     {KEY_BTAB, PRESS_BACK_TAB},
	        {KEY_ENTER, PRESS_ENTER},   {KEY_BACKSPACE, PRESS_BACKSPACE},
	};

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (keys[i].code == code)
			return keys[i].press;
	return code > KEY_F0 && code <= KEY_F(12) ? PRESS_F0 + (code - KEY_F0) : PRESS_NONE;
}

/* After an escape: drops the rest of a sequence that terminfo does not know, whose letters would
 * otherwise act as keys. */
static bool skip_sequence(void)
{
	int next = getch();

	if (next != '[') {
		if (next != ERR)
			ungetch(next);
		return false;
	}
	do
		next = getch();
	while (next != ERR && next < '@');
	return true;
}

uint32_t screen_key(void)
{
	wint_t code;

	for (int kind; (kind = get_wch(&code)) != ERR;) {
		uint32_t key = kind == KEY_CODE_YES ? translate(code) : code;

		if (key != PRESS_NONE && !(key == PRESS_ESCAPE && skip_sequence()))
			return key == '\r' ? PRESS_ENTER : key;
	}
	return PRESS_NONE;
}
