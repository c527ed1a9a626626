/* Describes itself as HotSpot 99 would, if it is named libjvm.so. It calls ftruncate twice. */
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

struct entry {
	const char *type, *field;
	uint64_t value;
	const void *address;
};

static const int version = 99;
static const struct entry entries[] = {{"Abstract_VM_Version", "_vm_major_version", 0, &version},
                                       {0}};

const struct entry *gHotSpotVMStructs = entries, *gHotSpotVMTypes = entries;
uint64_t gHotSpotVMStructEntryArrayStride = sizeof(struct entry);
uint64_t gHotSpotVMStructEntryFieldNameOffset = offsetof(struct entry, field);
uint64_t gHotSpotVMStructEntryOffsetOffset = offsetof(struct entry, value);
uint64_t gHotSpotVMStructEntryAddressOffset = offsetof(struct entry, address);
uint64_t gHotSpotVMTypeEntryArrayStride = sizeof(struct entry);
uint64_t gHotSpotVMTypeEntrySizeOffset = offsetof(struct entry, value);

int main(void)
{
	return ftruncate(-1, 0) + ftruncate(-1, 1) != -2;
}
