/* The daemon's side of agent/stack_id.h: it teaches the agent each new stack, and names the ids
 * that the agent finds. It keeps its own copy of the nodes, because a target can write anything to
 * the shared ones. An id may be any number: one that is not known gives an empty stack.
 *
 * An engine callback adds the stacks, and one other thread makes the rest of the calls. */
#pragma once
#include "report/report.h"
#include "stacks/stacks.h"
#include "stats/stack_nodes.h"

struct buffer;
struct stack_tree;

enum {
	STACK_TREE_SPARE_FRAMES = 2
};

/* Chooses the frames to show, once for each id. It may drop inner frames, by advancing `frames`,
 * and add up to STACK_TREE_SPARE_FRAMES in front. */
typedef void stack_tree_editor(void *context, struct stack *stack, uint64_t origin);

struct stack_tree *stack_tree_create(struct stack_nodes *shared, stack_tree_editor *edit,
                                     void *context);
void stack_tree_free(struct stack_tree *tree); /* accepts NULL */

/* ---- Adding stacks, while a thread waits ---- */

/* The arguments of ASK_STACK. */
struct stack_question {
	uint64_t sp, origin, program;
	struct stack_bounds *bounds; /* the asking thread's, or NULL */
};

/* Unwinds the asking thread's stack from the frame that the question is about, and changes the
 * copy's registers to that frame's. The stack is empty if that frame cannot be found. */
struct stack stack_tree_unwind(struct stack_copy *copy, struct stack_question question);

/* Adds a stack that was unwound from that copy, and returns its id; 0 if the tree is full. */
uint32_t stack_tree_add(struct stack_tree *tree, const struct stack_copy *copy,
                        const struct stack *stack, struct stack_question question, uint8_t role);

/* ---- Naming them ---- */

/* As stack_frames does. */
report_stack stack_tree_frames(struct stack_tree *tree, uint32_t id, bool lines);

/* The layout that the stack was first seen in (borrowed), or NULL once that has been let go. */
struct layout *stack_tree_layout(struct stack_tree *tree, uint32_t id);

/* ---- Letting go of the files of processes that have ended ----
 *
 * A stack keeps its layout, and a layout keeps its files open. Now and then a trim is due. Then
 * tell the tree of each layout that a traced process has, and finish the trim. Before finishing,
 * take what you still need from the layouts of the stacks that are outdated. */

bool stack_tree_begin_trim(struct stack_tree *tree); /* false if none is due */
void stack_tree_note_live(struct stack_tree *tree, const struct layout *layout);
bool stack_tree_is_outdated(struct stack_tree *tree, uint32_t id);
void stack_tree_finish_trim(struct stack_tree *tree);

/* ---- Naming them in the guardian, after the daemon was killed ---- */

void stack_tree_save(struct stack_tree *tree, struct buffer *out);

/* Gives a process's layout (borrowed), or NULL if it has ended. */
typedef struct layout *stack_tree_layout_finder(void *context, pid_t pid);

/* Fills a new tree from the shared nodes, and from what was saved, which must be aligned to 8
 * bytes. Nodes that are newer than that are taken to be first_pid's, if it `is_alone`. Returns
 * false if the stacks cannot be named for certain. */
bool stack_tree_restore(struct stack_tree *tree, const void *saved, pid_t first_pid, bool is_alone,
                        stack_tree_layout_finder *find_layout, void *context);
