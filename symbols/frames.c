/* What an image's call frame information and exception tables say about its code. */
#include "symbols/frames.h"

#include <dwarf.h>

#include "base/macros.h"
#include "symbols/image_private.h"
#include "symbols/registers.h"

enum {
	PROLOGUE_ROWS = 24 /* of a function's call frame information: one for each push, or so */
};

static int compare_frames(const void *left, const void *right)
{
	const struct frame_entry *a = left, *b = right;

	return COMPARE(a->addr, b->addr);
}

static void read_frames(struct image *img)
{
	const Elf64_Phdr *header = elf_file_program(img->file, PT_GNU_EH_FRAME);
	uint64_t addr, size;

	if (!image_section(img, ".eh_frame", &addr, &size)) {
		if (!header)
			return;
		addr = eh_frame_locate(image_cursor(img, header->p_vaddr));
		size = image_available(img, addr);
	}
	img->eh_frame = cursor_over(image_keep(img, image_copy(img, addr, size)), size, addr);
	eh_frame_parse(img->eh_frame, &img->frames);
	vec_sort(&img->frames, compare_frames);
}

const struct frame_entry *image_frames(struct image *img, size_t *count)
{
	image_need(img, INDEX_FRAMES, read_frames);
	*count = img->frames.count;
	return img->frames.items;
}

const struct frame_entry *image_frame_at(struct image *img, uint64_t addr)
{
	image_need(img, INDEX_FRAMES, read_frames);
	const struct frame_entry *frame = vec_floor(&img->frames, addr, addr);

	return frame && addr - frame->addr < frame->size ? frame : NULL;
}

uint64_t image_frame_entry_at(struct image *img, uint64_t addr, uint64_t *start)
{
	const struct frame_entry *frame = image_frame_at(img, addr);

	if (!frame)
		return 0;
	*start = frame->addr;
	return frame->entry_addr;
}

bool image_read(struct image *img, uint64_t addr, void *out, size_t size)
{
	image_need(img, INDEX_FRAMES, read_frames);
	struct cursor cursor = img->eh_frame;

	cursor_seek(&cursor, addr - cursor.addr);
	const uint8_t *bytes = cursor_take(&cursor, size);

	if (!bytes) {
		cursor = image_cursor(img, addr);
		bytes = cursor_take(&cursor, size);
	}
	if (bytes)
		memcpy(out, bytes, size);
	return bytes != NULL;
}

static void read_landing_pads(struct image *img)
{
	image_need(img, INDEX_FRAMES, read_frames);
	vec_foreach (frame, &img->frames)
		if (frame->lsda)
			eh_frame_landing_pads(image_cursor(img, frame->lsda), frame->addr,
			                      &img->landing_pads);
}

const uint64_t *image_landing_pads(struct image *img, size_t *count)
{
	image_need(img, INDEX_LANDING_PADS, read_landing_pads);
	*count = img->landing_pads.count;
	return img->landing_pads.items;
}

uint64_t image_landing_pad_for(struct image *img, uint64_t addr)
{
	const struct frame_entry *frame = image_frame_at(img, addr);

	return frame && frame->lsda
	               ? eh_frame_landing_pad_for(image_cursor(img, frame->lsda), frame->addr, addr)
	               : 0;
}

/* The caller holds the image's lock, and frees the result. NULL if addr has no rules. */
static Dwarf_Frame *rules_at(struct image *img, uint64_t addr)
{
	Dwarf_Frame *frame;

	if (!img->cfi)
		img->cfi = dwarf_getcfi_elf(img->file->elf);
	return img->cfi && !dwarf_cfi_addrframe(img->cfi, addr, &frame) ? frame : NULL;
}

enum frame_state image_frame_state(struct image *img, uint64_t addr)
{
	uint64_t size;

	if (image_go_frame_size(img, addr, &size))
		return size ? FRAME_IN_USE : FRAME_EMPTY;
	if (!image_frame_at(img, addr))
		return FRAME_UNKNOWN;
	pthread_mutex_lock(&img->lock);
	Dwarf_Frame *frame = rules_at(img, addr);
	enum frame_state state = frame ? machine_frame_state(frame) : FRAME_UNKNOWN;

	free(frame);
	pthread_mutex_unlock(&img->lock);
	return state;
}

/* A function that realigns its stack keeps the old pointer in its frame. */
static bool read_frame_base(Dwarf_Frame *frame, struct frame_base *out)
{
	Dwarf_Op *rule;
	size_t length;

	if (dwarf_frame_cfa(frame, &rule, &length) || !length || length > 2 ||
	    (length == 2 && rule[1].atom != DW_OP_deref))
		return false;
	uint64_t base =
	        rule->atom == DW_OP_bregx ? rule->number : (uint64_t)rule->atom - DW_OP_breg0;
	int64_t offset = (int64_t)(rule->atom == DW_OP_bregx ? rule->number2 : rule->number);

	if (base >= REGISTER_PC || offset != (int32_t)offset)
		return false;
	*out = (struct frame_base){(uint8_t)base, length == 2, (int32_t)offset};
	return true;
}

bool image_frame_base(struct image *img, uint64_t addr, struct frame_base *out)
{
	uint64_t size;

	if (image_go_frame_size(img, addr, &size)) {
		*out = (struct frame_base){REGISTER_SP, false, (int32_t)(size + sizeof(uint64_t))};
		return true;
	}
	if (!image_frame_at(img, addr))
		return false;
	pthread_mutex_lock(&img->lock);
	Dwarf_Frame *frame = rules_at(img, addr);
	bool found = frame && read_frame_base(frame, out);

	free(frame);
	pthread_mutex_unlock(&img->lock);
	return found;
}

static struct saved_place read_saved_place(Dwarf_Frame *frame, unsigned number)
{
	Dwarf_Op room[3], *steps;
	size_t count;

	if (dwarf_frame_register(frame, (int)number, room, &steps, &count) || count > 2)
		return (struct saved_place){.kind = SAVED_OTHERWISE};
	if (!count)
		return (struct saved_place){.kind = steps ? SAVED_NOWHERE : SAVED_UNCHANGED};
	const Dwarf_Op *last = &steps[count - 1];

	if (last->atom == DW_OP_breg0 + number)
		return (struct saved_place){SAVED_BY_ITSELF, (int64_t)last->number};
	if (steps->atom == DW_OP_call_frame_cfa && last->atom == DW_OP_plus_uconst)
		return (struct saved_place){SAVED_BY_BASE, (int64_t)last->number};
	return (struct saved_place){.kind = SAVED_OTHERWISE};
}

bool image_frame_row(struct image *img, uint64_t addr, unsigned other, struct frame_row *out)
{
	const struct frame_entry *entry = image_frame_at(img, addr);

	if (!entry)
		return false;
	pthread_mutex_lock(&img->lock);
	Dwarf_Frame *frame = rules_at(img, addr);

	*out = (struct frame_row){.end = entry->addr + entry->size,
	                          .return_address.kind = SAVED_OTHERWISE};
	if (frame) {
		int column = dwarf_frame_info(frame, NULL, &out->end, &out->is_signal);

		out->has_base = read_frame_base(frame, &out->base);
		out->return_address = read_saved_place(frame, (unsigned)column);
		out->other = read_saved_place(frame, other);
	}
	out->end = MAX_OF(out->end, addr + 1);
	free(frame);
	pthread_mutex_unlock(&img->lock);
	return true;
}

bool image_prologue_saves(struct image *img, uint64_t addr, unsigned number)
{
	const struct frame_entry *entry = image_frame_at(img, addr);
	bool saves = false;

	if (!entry)
		return false;
	pthread_mutex_lock(&img->lock);
	for (int row = 0; row < PROLOGUE_ROWS && !saves && addr - entry->addr < entry->size;
	     row++) {
		Dwarf_Frame *frame = rules_at(img, addr);
		Dwarf_Op room[3], *steps;
		size_t count = 0;

		if (!frame)
			break;
		saves = !dwarf_frame_register(frame, (int)number, room, &steps, &count) && count;
		dwarf_frame_info(frame, NULL, &addr, NULL);
		free(frame);
	}
	pthread_mutex_unlock(&img->lock);
	return saves;
}
