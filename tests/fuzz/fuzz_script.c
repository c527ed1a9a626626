/* Any text is either refused with a message that is safe for a terminal, or runs to its end. */
#include "tests/unit/script_rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct rig rig;

	if (rig_open(&rig, (const char *)data, size)) {
		struct session *session = rig.session;

		session_begin(session);
		for (uint64_t i = 0; i < 3; i++)
			rig_fire(&rig, session->own_worker, session->own_thread,
			         FIRING(i, -i, i << 62));
		session_end(session);
	} else if (!rig.notices.size || strchr(rig.notices.data, '\x1b')) {
		abort();
	}
	rig_close(&rig);
	return 0;
}
