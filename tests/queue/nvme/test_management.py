"""`headrace nvme` against Linux's own drivers, inside the guest."""

import pytest

pytestmark = pytest.mark.host_only


def test_identify_gives_the_limits_and_names_each_refusal(machine):
    machine.bind("small")
    machine.bind("faulty")
    small = machine.sh("headrace nvme identify 00:04.0")
    for part in ("QEMU NVMe Ctrl\n", "serial:    small\n", "queues:    3 of", "up to 32 KiB"):
        assert part in small
    assert "/1: 16777216 bytes (0.02 GiB) in blocks of 512\n" in small
    assert "/2: 16777216 bytes (0.02 GiB) in blocks of 4096\n" in small
    assert small.count("nvme://") == 2
    faulty = machine.sh(f"headrace nvme identify {machine.address('faulty')}")
    assert "/4: cannot be used: each block has 8 bytes of metadata" in faulty
    assert "/5: cannot be used: it is a zoned namespace" in faulty


def test_a_blank_drive_is_bound_without_asking_and_given_back(machine):
    disk, address = machine.unbind("spare"), machine.address("spare")
    machine.sh(f"dd if=/dev/zero of={disk} bs=1M count=16 conv=fsync")
    assert f"{address}  nvme      QEMU NVMe Ctrl  not in use" in machine.sh("headrace nvme list")
    assert "bound to nvme, not to vfio-pci" in machine.sh(f"headrace nvme identify {address}", 1)
    machine.sh(f"headrace nvme bind {address}")
    assert machine.driver("spare") == "vfio-pci"
    assert f"{address}  vfio-pci  ready" in machine.sh("headrace nvme list")
    machine.unbind("spare")
    assert machine.driver("spare") == "nvme"


MOUNT = "mke2fs -b 4096 $disk && mount -t ext4 $disk /mnt"
SHELF = "/sys/kernel/config/nvmet/subsystems/shelf"
EXPORT = f"{SHELF}/namespaces/1"
USES = {
    "mounted": (MOUNT, "is mounted at /mnt", "umount /mnt"),
    "mounted out of sight": (
        'mke2fs -b 4096 $disk; unshare -m sh -c "mount -t ext4 $disk /mnt;'
        ' touch /tmp/up; exec sleep 999"'
        " >/dev/null 2>&1 & until rm /tmp/up; do sleep 0.1; done",
        "is held by the kernel or another process",
        "killall sleep",
    ),
    "partition mounted": (
        "printf 'o\\nn\\np\\n1\\n\\n\\nw\\n' | fdisk $disk; disk=${disk}p1; " + MOUNT,
        "p1 is mounted at /mnt",
        "umount /mnt",
    ),
    "swap": ("mkswap $disk && swapon $disk", "is in use as swap", "swapoff $disk"),
    "RAID": (
        "echo md0 > /sys/module/md_mod/parameters/new_array;"
        " echo none > /sys/block/md0/md/metadata_version;"
        " cat /sys/class/block/${disk#/dev/}/dev > /sys/block/md0/md/new_dev",
        "is held by the RAID array md0",
        "echo clear > /sys/block/md0/md/array_state",
    ),
    "loop": ("losetup /dev/loop0 $disk", "is held by loop0", "losetup -d /dev/loop0"),
    "exported": (
        f"mkdir -p {EXPORT}; echo -n $disk > {EXPORT}/device_path; echo 1 > {EXPORT}/enable",
        "is held by the kernel's NVMe target",
        f"rmdir {EXPORT} {SHELF}",
    ),
    "open by another name": (
        "cp -a $disk /tmp/alias; exec 4</tmp/alias; rm /tmp/alias; sleep 999 >/dev/null 2>&1 &",
        "is open in process",
        "killall sleep",
    ),
    "open": (
        "exec 4<$disk; sleep 999 >/dev/null 2>&1 &",
        "is open in process",
        "killall sleep",
    ),
}


# The large drive's disk is a multipath one, which is not named after its controller.
@pytest.mark.parametrize(
    "drive, use", [*(("spare", use) for use in USES), ("large", "mounted"), ("large", "open")]
)
def test_bind_refuses_a_drive_in_use(machine, drive, use):
    start, cause, end = USES[use]
    disk = machine.unbind(drive)
    machine.sh(f"disk={disk}; dd if=/dev/zero of=$disk bs=4k count=2; partprobe $disk; {start}")
    try:
        assert cause in machine.sh(f"headrace nvme bind --yes {machine.address(drive)}", 1)
        assert machine.driver(drive) == "nvme"
    finally:
        machine.sh(f"disk={disk}; {end}; while pidof sleep; do usleep 10000; done")


def test_bind_does_not_take_a_file_system_unasked(machine):
    disk = machine.unbind("spare")
    machine.sh(f"dd if=/dev/zero of={disk} bs=4k count=2; mke2fs {disk}")
    message = machine.sh(f"headrace nvme bind {machine.address('spare')}", 1)
    assert "holds an ext2, ext3 or ext4 file system; pass --yes" in message
    assert machine.driver("spare") == "nvme"


def test_unbind_refuses_a_drive_that_is_open(machine):
    machine.bind("spare")
    address = machine.address("spare")
    group = f"/dev/vfio/$(basename $(readlink /sys/bus/pci/devices/{address}/iommu_group))"
    for verb, cause in ("unbind", "is open in process"), ("identify", "has the drive open"):
        assert cause in machine.sh(f"exec 4<{group}; headrace nvme {verb} {address} 4<&-; exit", 1)
    assert machine.driver("spare") == "vfio-pci"


def test_only_the_named_user_may_open_a_bound_drive(machine):
    address = machine.address("spare")
    machine.unbind("spare")
    machine.sh("mkdir -p /etc; echo 'tester:x:1000:1000::/:/bin/sh' > /etc/passwd")
    as_user = f"su tester -c 'headrace nvme %s {address}'"
    assert "that takes root" in machine.sh(as_user % "bind --yes", 1)
    machine.bind("spare")
    assert "bind --user" in machine.sh(as_user % "identify", 1)
    advice = machine.sh(f"su tester -c 'headrace doctor nvme://{address}/1'")
    assert "You may not open /dev/vfio/" in advice and "Each drive locks" in advice
    assert "CPU threads drive QEMU NVMe Ctrl" in machine.sh(f"headrace doctor nvme://{address}/1")
    machine.sh(f"headrace nvme bind --user tester {address}")
    assert "serial:    spare" in machine.sh(as_user % "identify")
