/* Whether a disk holds anything. Whatever is not blank counts, so the signatures only give names.
 */
#include <stdlib.h>
#include <unistd.h>

#include "cli/admin/nvme.h"

enum {
    END_BYTES = 1 << 20 /* Labels and superblocks lie this near to one end or the other. */
};

static const struct {
    uint32_t offset;
    const char *magic;
    const char *name;
} signatures[] = {
    {0x200, "EFI PART", "a partition table"},
    {0x1000, "EFI PART", "a partition table"},
    {0, "LUKS\xBA\xBE", "an encrypted LUKS volume"},
    {0x218, "LVM2 001", "an LVM physical volume"},
    {0x1000, "\xFC\x4E\x2B\xA9", "a member of a RAID array"},
    {0xFF6, "SWAPSPACE2", "a swap area"},
    {0, "XFSB", "an XFS file system"},
    {0x10040, "_BHRfS_M", "a Btrfs file system"},
    {0x400, "\x10\x20\xF5\xF2", "an F2FS file system"},
    {3, "NTFS    ", "an NTFS file system"},
    {3, "EXFAT   ", "an exFAT file system"},
    {0x52, "FAT32   ", "a FAT file system"},
    {0x36, "FAT1", "a FAT file system"},
    {0x438, "\x53\xEF", "an ext2, ext3 or ext4 file system"},
    {0x1FE, "\x55\xAA", "a partition table"},
};

static const char *examine(int descriptor, char *data, uint64_t offset, size_t bytes) {
    if (pread(descriptor, data, bytes, (off_t)offset) != (ssize_t)bytes)
        return "blocks that cannot be read";
    for (size_t i = 0; !offset && i < sizeof signatures / sizeof *signatures; ++i)
        if (!memcmp(data + signatures[i].offset, signatures[i].magic, strlen(signatures[i].magic)))
            return signatures[i].name;
    /* Deallocated blocks read as all zeros, or on some drives as all ones. */
    bool blank = (!*data || (uint8_t)*data == UINT8_MAX) && !memcmp(data, data + 1, bytes - 1);
    return blank ? NULL : "data of an unknown kind";
}

const char *nvme_contents(int descriptor, uint64_t bytes) {
    if (!bytes)
        return "blocks that the kernel cannot read";
    char *data = calloc(1, END_BYTES);
    if (!data)
        return "blocks that cannot be read";
    size_t end = bytes < END_BYTES ? bytes : END_BYTES;
    const char *contents = examine(descriptor, data, 0, end);
    if (!contents)
        contents = examine(descriptor, data, bytes - end, end);
    free(data);
    return contents;
}
