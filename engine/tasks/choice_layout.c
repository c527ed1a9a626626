/* For an analysis whose choice in one object depends on the others. */
#include "engine/tasks/choice.h"

const struct layout *choice_layout(const struct choice *choice)
{
	return choice->task->layout;
}

void choice_ask_again(struct choice *choice)
{
	choice->object->is_chosen = false;
}
