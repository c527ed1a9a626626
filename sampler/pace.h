/* What others share with the sampler's clocks. */
#pragma once

/* Lets the calling thread take a CPU as soon as its timer wakes it. Otherwise it would often get
 * one only when a thread of the target goes to sleep, and so never see that thread run. */
void pace_wake_promptly(void);
