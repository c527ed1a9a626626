/* Where a space's held threads will go on from: their registers, and what signals have saved. */
#pragma once
#include "engine/state/tracee.h"

struct resume_points {
	resumption_vec resumptions; /* for the caller to change */
	VEC(struct point_origin) origins;
};

struct resume_points resume_points_find(struct space *space);

/* Writes those that have changed back to where they were found, and frees them all. */
void resume_points_store(struct resume_points *points, struct space *space);
