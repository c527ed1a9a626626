#include "funcdata.h"

TEXT ·enterByStack(SB), 0, $8-8
	NO_LOCAL_POINTERS
	MOVQ lock+0(FP), CX
	MOVQ CX, (SP)
	CALL ·lockGate(SB)
	RET

TEXT ·leaveByStack(SB), 0, $8-8
	NO_LOCAL_POINTERS
	MOVQ lock+0(FP), CX
	MOVQ CX, (SP)
	CALL ·unlockGate(SB)
	RET
