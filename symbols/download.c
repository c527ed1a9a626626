#include "symbols/download.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "symbols/image_private.h"

#define ASK_EVERY_NS (20 * NS_PER_MS)

enum {
	MOST_THREADS = 4
};

struct download {
	struct image *img; /* holds a reference */
	uint64_t began_ns;
	_Atomic uint64_t progress_ns;
	long bytes;
	int fd; /* of the file, or negative */
	bool has_begun, is_late;
};

static bool wait_to_the_end(void *context, const struct download_wait *wait)
{
	(void)context, (void)wait;
	return true;
}

/* The lock also guards the `downloaded` field of every image. */
static struct {
	pthread_mutex_t lock, callback_lock;
	pthread_cond_t changed;
	VEC(struct download *) unfinished;
	unsigned threads;
	struct download_patience patience;
	void (*arrived)(void *context, struct image *img);
	void *context;
} all = {.lock = PTHREAD_MUTEX_INITIALIZER,
         .callback_lock = PTHREAD_MUTEX_INITIALIZER,
         .changed = PTHREAD_COND_INITIALIZER,
         .patience.may_wait = wait_to_the_end};

static __thread const struct download_patience *own_patience;
static __thread struct download *running;

void download_set_patience(struct download_patience patience)
{
	all.patience = patience;
}

bool download_may_wait(const struct download_wait *wait)
{
	return all.patience.may_wait && all.patience.may_wait(all.patience.context, wait);
}

const struct download_patience *download_set_own_patience(const struct download_patience *patience)
{
	const struct download_patience *before = own_patience;

	own_patience = patience;
	return before;
}

void download_on_late(void (*arrived)(void *context, struct image *img), void *context)
{
	pthread_mutex_lock(&all.callback_lock);
	all.arrived = arrived;
	all.context = context;
	pthread_mutex_unlock(&all.callback_lock);
}

/* ---- Fetching ---- */

/* Until a server has answered, the library passes a count of its own turns in place of bytes. */
static int note_progress(void *client, long bytes, long total)
{
	(void)client, (void)total;
	if (bytes > running->bytes + 1)
		running->progress_ns = clock_now_ns();
	running->bytes = bytes;
	return 0;
}

/* The client library brings in curl and TLS, which take longer to load than all of a short trace,
 * so it is loaded only for those who ask for it. Returns a descriptor, or a negative number. */
static int fetch(const char *build_id)
{
	void *library = dlopen("libdebuginfod.so.1", RTLD_LAZY);

	if (!library)
		return -1;
	void *(*begin)(void) = dlsym(library, "debuginfod_begin");
	void (*watch)(void *, int (*)(void *, long, long)) =
	        dlsym(library, "debuginfod_set_progressfn");
	int (*find)(void *, const char *, int, char **) =
	        dlsym(library, "debuginfod_find_debuginfo");
	void (*end)(void *) = dlsym(library, "debuginfod_end");
	void *client = begin && watch && find && end ? begin() : NULL;

	if (!client)
		return -1;
	watch(client, note_progress);
	int fd = find(client, build_id, 0, NULL);

	end(client);
	return fd;
}

/* Most of a distribution's debug files lean on one that dwz made for the whole package. Fetching
 * that puts it in the cache, where it is looked for later. */
static void fetch_shared(const struct image *img, int debug_fd)
{
	struct elf_file *file = debug_file_open(img, fcntl(debug_fd, F_DUPFD_CLOEXEC, 0), 0);
	char *build_id = file ? debug_file_missing_shared(img, file) : NULL;

	running->bytes = 0;
	int fd = build_id ? fetch(build_id) : -1;

	if (fd >= 0)
		close(fd);
	free(build_id);
	elf_file_close(file);
}

static void *run_fetch(void *download)
{
	running = download;
	running->fd = fetch(running->img->file->build_id);
	fetch_shared(running->img, running->fd);
	return NULL;
}

/* OpenSSL frees its state for a thread when that thread ends, which must not overlap its clean-up
 * at sonde's exit. So the fetch gets a thread that has ended before anyone hears of the file. */
static int fetch_on_own_thread(struct download *download)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, run_fetch, download))
		return -1;
	pthread_join(thread, NULL);
	return download->fd;
}

static struct download *find_download(const struct image *img)
{
	vec_foreach (download, &all.unfinished)
		if (img ? (*download)->img == img : !(*download)->has_begun)
			return *download;
	return NULL;
}

static void deliver_late(struct image *img, struct elf_file *file)
{
	if (!debug_file_add_late(img, file))
		return;
	pthread_mutex_lock(&all.callback_lock);
	if (all.arrived)
		all.arrived(all.context, img);
	pthread_mutex_unlock(&all.callback_lock);
}

/* Called with the lock held. It releases the lock during the download. */
static void run_download(struct download *download)
{
	struct image *img = download->img;

	download->has_begun = true;
	pthread_mutex_unlock(&all.lock);
	struct elf_file *file = image_is_retired(img)
	                                ? NULL
	                                : debug_file_open(img, fetch_on_own_thread(download), 0);

	pthread_mutex_lock(&all.lock);
	vec_remove_value(&all.unfinished, download);
	if (!download->is_late) {
		img->downloaded = file;
	} else if (file) {
		pthread_mutex_unlock(&all.lock);
		deliver_late(img, file);
		pthread_mutex_lock(&all.lock);
	}
	pthread_cond_broadcast(&all.changed);
	image_close(img);
	free(download);
}

static void *run_downloads(void *unused)
{
	pthread_mutex_lock(&all.lock);
	for (struct download *download; (download = find_download(NULL));)
		run_download(download);
	all.threads--;
	pthread_mutex_unlock(&all.lock);
	return unused;
}

static bool start_thread(void)
{
	sigset_t every, before;
	pthread_t thread;

	sigfillset(&every);
	pthread_sigmask(SIG_BLOCK, &every, &before);
	bool started = !pthread_create(&thread, NULL, run_downloads, NULL);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (started)
		pthread_detach(thread);
	return started;
}

void download_begin(struct image *img)
{
	uint64_t now_ns = clock_now_ns();

	pthread_mutex_lock(&all.lock);
	if (all.threads < MOST_THREADS)
		all.threads += start_thread();
	if (all.threads) {
		struct download *download = mem_zalloc(sizeof(*download));

		download->img = image_retain(img);
		download->progress_ns = download->began_ns = now_ns;
		vec_push(&all.unfinished, download);
	}
	pthread_mutex_unlock(&all.lock);
}

/* ---- Waiting ---- */

void download_await(struct image *img)
{
	const struct download_patience *patience = own_patience ? own_patience : &all.patience;

	pthread_mutex_lock(&all.lock);
	for (const struct download *download;
	     patience->may_wait && (download = find_download(img)) && !download->is_late;) {
		struct download_wait wait = {img->path, download->began_ns, download->progress_ns};
		struct timespec until = clock_timespec(clock_now_ns() + ASK_EVERY_NS);

		pthread_mutex_unlock(&all.lock);
		bool may_wait = patience->may_wait(patience->context, &wait);

		pthread_mutex_lock(&all.lock);
		if (!may_wait)
			break;
		if (find_download(img))
			pthread_cond_clockwait(&all.changed, &all.lock, CLOCK_MONOTONIC, &until);
	}
	pthread_mutex_unlock(&all.lock);
}

struct elf_file *download_take(struct image *img)
{
	pthread_mutex_lock(&all.lock);
	struct download *download = find_download(img);
	struct elf_file *file = img->downloaded;

	if (download)
		download->is_late = true;
	img->downloaded = NULL;
	pthread_mutex_unlock(&all.lock);
	return file;
}

char *download_still_missing(void)
{
	char *path = NULL;

	pthread_mutex_lock(&all.lock);
	vec_foreach (download, &all.unfinished)
		if (!path && (*download)->is_late)
			path = mem_strdup((*download)->img->path);
	pthread_mutex_unlock(&all.lock);
	return path;
}
