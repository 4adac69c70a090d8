"""`headrace nvme` on made-up /sys, /proc and /dev trees. It never sees this machine's own."""

import os
import pty

import pytest

pytestmark = pytest.mark.host_only

ADDRESS = "0000:3b:00.0"
DEVICE = f"sys/bus/pci/devices/{ADDRESS}"
DISK_BYTES = 4 << 20


class System:
    def __init__(self, root):
        self.root = root
        self.add_function(ADDRESS, "0x010802", "nvme")
        self.link(f"{DEVICE}/iommu_group", "sys/kernel/iommu_groups/7")
        self.write(f"sys/kernel/iommu_groups/7/devices/{ADDRESS}")
        self.write(f"{DEVICE}/nvme/nvme1/model", "Made-up \x1b[2J drive    \n")
        self.write(f"{DEVICE}/nvme/nvme1/nvme1n1/uevent")
        for name, number in ("nvme1n1", "259:0"), ("nvme1n1p2", "259:2"), ("nvme1n10", "259:9"):
            self.write(f"sys/class/block/{name}/dev", f"{number}\n")
            self.write(f"sys/class/block/{name}/size", f"{DISK_BYTES // 512}\n")
        for name in ("sys/bus/pci/drivers/vfio-pci/unbind", "sys/bus/pci/drivers_probe"):
            self.write(name)
        self.write("proc/self/mountinfo", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n")
        self.write("dev/nvme1n1")
        os.truncate(root / "dev/nvme1n1", DISK_BYTES)

    def write(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def link(self, name, target):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).unlink(missing_ok=True)
        (self.root / name).symlink_to(self.root / target)

    def add_function(self, address, kind, driver):
        self.write(f"sys/bus/pci/devices/{address}/class", f"{kind}\n")
        self.write(f"sys/bus/pci/devices/{address}/driver_override")
        self.write(f"sys/bus/pci/drivers/{driver}/unbind")
        self.link(f"sys/bus/pci/devices/{address}/driver", f"sys/bus/pci/drivers/{driver}")

    def put(self, offset, data):
        with (self.root / "dev/nvme1n1").open("r+b") as disk:
            disk.seek(offset)
            disk.write(data)

    def was_touched(self):
        files = [
            f"{DEVICE}/driver_override",
            f"{DEVICE}/driver/unbind",
            "sys/bus/pci/drivers_probe",
        ]
        return any((self.root / name).read_text() for name in files)


@pytest.fixture
def system(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_SYSTEM_ROOT", str(tmp_path / "root"))
    return System(tmp_path / "root")


@pytest.fixture
def nvme(headrace, system):
    """The command takes no --device."""
    headrace.command = lambda *arguments: [str(headrace.path), "nvme", *arguments]
    return headrace


def test_list_shows_only_nvme_drives_and_their_own_disks(nvme, system):
    system.add_function("0000:00:02.0", "0x030000", "i915")
    assert nvme.run("list").stdout.decode().splitlines() == [
        f"{ADDRESS}  nvme      Made-up ?[2J drive  not in use",
        "  nvme1n1       0.00 GiB",
        "  nvme1n1p2     0.00 GiB",
    ]
    system.write(f"{DEVICE}/class", "0x010601\n")
    assert b"no NVMe drive" in nvme.run("list").stdout


MOUNTS = "proc/self/mountinfo"
HOLDERS = "sys/class/block/nvme1n1p2/holders"
EXPORT = "sys/kernel/config/nvmet/subsystems/shelf/namespaces/5/device_path"


@pytest.mark.parametrize(
    "files, cause",
    [
        ({MOUNTS: "9 1 259:2 / /home rw shared:1 - xfs /dev/root rw\n"}, "p2 is mounted at /home"),
        ({MOUNTS: "9 1 0:33 / /data rw - btrfs /dev/nvme1n1 rw\n"}, "n1 is mounted at /data"),
        ({"proc/swaps": "Filename Type\n/dev/nvme1n1p2\tpartition\n"}, "p2 is in use as swap"),
        ({f"{HOLDERS}/md3": ""}, "held by the RAID array md3"),
        ({f"{HOLDERS}/dm-1": "", "sys/class/block/dm-1/dm/name": "vg-root\n"}, "volume vg-root"),
        ({"sys/class/block/loop4/loop/backing_file": "/dev/nvme1n1\n"}, "held by loop4"),
        ({EXPORT: "/dev/nvme1n1p2\n"}, "p2 is held by the kernel's NVMe target, as namespace 5"),
    ],
)
def test_bind_refuses_a_drive_in_use_even_with_yes(nvme, system, files, cause):
    for name, text in files.items():
        system.write(name, text)
    assert cause in nvme.fails("bind", "--yes", ADDRESS)
    assert cause in nvme.run("list").stdout.decode()
    assert not system.was_touched()


@pytest.mark.parametrize("device", ["nvme1", "nvme1n1", "nvme1n1p2", "ng1n1"])
def test_bind_refuses_a_drive_that_a_process_has_open(nvme, system, device):
    system.write("proc/999999999/comm", "fio\n")
    (system.root / "proc/999999999/fd").mkdir()
    (system.root / "proc/999999999/fd/3").symlink_to(f"/dev/{device}")
    assert "is open in process 999999999 (fio)" in nvme.fails("bind", "--yes", ADDRESS)
    assert not system.was_touched()


@pytest.mark.parametrize(
    "place, cause",
    [
        ("proc/999999999/fd/3", "is open in process 999999999"),
        ("proc/999999999/map_files/1000-2000", "is open in process 999999999"),
        ("sys/class/block/loop4/loop/backing_file", "is held by loop4"),
        (EXPORT, "is held by the kernel's NVMe target"),
    ],
)
def test_bind_knows_a_device_by_any_name(nvme, system, place, cause):
    """Terminals stand in for devices, since it takes no privilege to make one."""
    ends = [*pty.openpty(), *pty.openpty()]
    alias = f"var/lib/kubelet/plugins/kubernetes.io/volumeDevices/{'x' * 64}/data"
    system.link("dev/nvme1n1p2", os.ttyname(ends[1]))
    if place.startswith("proc"):
        system.link(place, alias)
    else:
        system.write(place, f"/{alias}\n")
    system.link(alias, os.ttyname(ends[3]))
    assert b"not in use" in nvme.run("list").stdout
    system.link(alias, os.ttyname(ends[1]))
    assert f"nvme1n1p2 {cause}" in nvme.fails("bind", "--yes", ADDRESS)
    assert not system.was_touched()
    for end in ends:
        os.close(end)


def test_another_disk_with_a_longer_name_does_not_count(nvme, system):
    system.write(MOUNTS, "9 1 259:9 / /other rw - xfs /dev/nvme1n10 rw\n")
    assert b"not in use" in nvme.run("list").stdout


def test_bind_refuses_when_it_cannot_tell_what_is_mounted(nvme, system):
    (system.root / MOUNTS).unlink()
    assert "cannot read" in nvme.fails("bind", "--yes", ADDRESS)
    assert not system.was_touched()


def test_bind_says_what_vfio_lacks(nvme, system):
    (system.root / "sys/bus/pci/drivers/vfio-pci").rename(system.root / "gone")
    assert "modprobe vfio-pci" in nvme.fails("bind", ADDRESS)
    system.add_function("0000:3b:00.1", "0x020000", "igb")
    system.write("sys/kernel/iommu_groups/7/devices/0000:3b:00.1")
    assert "group 7 with 0000:3b:00.1, which igb drives" in nvme.fails("bind", ADDRESS)
    (system.root / DEVICE / "iommu_group").unlink()
    assert "intel_iommu=on" in nvme.fails("bind", ADDRESS)
    assert not system.was_touched()


@pytest.mark.parametrize(
    "offset, data, contents",
    [
        (0, b"XFSB", "an XFS file system"),
        (0x10040, b"_BHRfS_M", "a Btrfs file system"),
        (0x200, b"EFI PART", "a partition table"),
        (0, b"LUKS\xba\xbe", "an encrypted LUKS volume"),
        (DISK_BYTES - 8192, b"\xfcN+\xa9", "data of an unknown kind"),
    ],
)
def test_bind_asks_about_a_drive_that_is_not_blank(nvme, system, offset, data, contents):
    system.put(offset, data)
    assert f"nvme1n1 holds {contents}; pass --yes" in nvme.fails("bind", ADDRESS, input=b"y\n")
    assert not system.was_touched()


@pytest.mark.parametrize("answer, goes_on", [("\n", False), ("no\n", False), ("Yes\n", True)])
def test_only_yes_at_a_terminal_goes_on(nvme, system, answer, goes_on):
    system.put(0, b"XFSB")
    ours, theirs = pty.openpty()
    os.write(ours, answer.encode())
    message = nvme.run("bind", "3B:00.0", stdin=theirs, status=1).stderr
    os.close(ours)
    os.close(theirs)
    assert "Take it? [y/N]" in message
    assert system.was_touched() == goes_on
    # No kernel stands behind the tree, so no driver takes the drive, and the override is undone.
    assert ("vfio-pci driver did not take it" in message) == goes_on
    assert (system.root / DEVICE / "driver_override").read_text().startswith("\n") == goes_on


@pytest.mark.parametrize("verb", ["bind", "unbind"])
def test_a_drive_with_a_third_driver_is_left_alone(nvme, system, verb):
    system.add_function(ADDRESS, "0x010802", "uio_pci_generic")
    assert "the uio_pci_generic driver has it" in nvme.fails(verb, ADDRESS)
    assert not system.was_touched()


@pytest.mark.parametrize("verb", ["bind", "unbind", "identify"])
@pytest.mark.parametrize("address", ["0000:00:02.0", "/dev/nvme1n1", "../devices", "*", ""])
def test_only_an_nvme_drives_address_is_taken(nvme, system, verb, address):
    system.add_function("0000:00:02.0", "0x030000", "i915")
    assert "there is no NVMe drive at" in nvme.fails(verb, address)


def test_an_unknown_user_is_refused_before_anything_changes(nvme, system):
    assert "no user named" in nvme.fails("bind", "--user", "no such user", ADDRESS)
    assert not system.was_touched()


def test_doctor_says_all_that_a_drive_lacks(headrace, system):
    def advice(name):
        return headrace.run("doctor", name).stdout.decode()

    store = f"nvme://{ADDRESS}/1"
    assert "1, of which 0 bound" in advice(".") and "nvme bind" not in advice(".")
    assert f"headrace nvme bind {ADDRESS}" in " ".join(advice(store).split())
    assert "there is no NVMe drive at" in " ".join(advice("nvme://0000:3c:00.0/1").split())
    (system.root / DEVICE / "iommu_group").unlink()
    (system.root / "sys/bus/pci/drivers/vfio-pci").rename(system.root / "gone")
    system.write("proc/swaps", "/dev/nvme1n1p2 partition\n")
    found = " ".join(advice(store).split())
    for part in ("intel_iommu=on", "modprobe vfio-pci", "in use as swap"):
        assert part in found
    assert "nvme bind" not in found
