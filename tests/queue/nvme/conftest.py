"""One guest for each pytest worker, with QEMU's emulated NVMe controllers on scratch images."""

import os
import shutil
from pathlib import Path

import pytest
from guest import Guest, why_no_guest
from places import PROGRAM

MIB = 1 << 20
LARGE_BLOCKS = "logical_block_size=4096,physical_block_size=4096"
# Reads and writes of the image's second MiB fail.
MEDIA_ERRORS = "".join(
    f'[inject-error]\nevent = "{event}"\niotype = "{kind}"\nerrno = "5"\nsector = "2048"\n'
    for event, kind in (("read_aio", "read"), ("write_aio", "write"))
)

# Each controller's slot and settings, then each namespace's size in MiB, image and settings.
CONTROLLERS = {
    "small": (4, "mdts=3,max_ioqpairs=3", [(16, "", ""), (16, "", LARGE_BLOCKS)]),
    "large": (5, "subsys=shared", [(16, "", f"{LARGE_BLOCKS},shared=off")]),
    "faulty": (
        6,
        "",
        [
            (16, "", ""),
            (16, "file.driver=blkdebug,file.config=errors.conf", ""),
            # After one large write, the next waits for minutes.
            (16, "throttling.bps-write=256", ""),
            (16, "", "ms=8"),
            (16, "", "zoned=on,zoned.zone_size=4M"),
        ],
    ),
    "spare": (7, "", [(16, "", "")]),
}
PEER_SLOT = 8


def devices(folder):
    (folder / "errors.conf").write_text(MEDIA_ERRORS)
    words = ["-device", "nvme-subsys,id=shared"]
    for name, (slot, settings, namespaces) in CONTROLLERS.items():
        words += ["-device", f"nvme,id={name},serial={name},addr={slot},{settings}".rstrip(",")]
        for number, (size, image, layout) in enumerate(namespaces, 1):
            file = f"{name}{number}"
            (folder / file).touch()
            os.truncate(folder / file, size * MIB)
            key = "file.image.filename" if "blkdebug" in image else "file"
            drive = f"if=none,id={file},format=raw,cache=unsafe,{key}={file},{image}"
            words += ["-drive", drive.rstrip(",")]
            words += [
                "-device",
                f"nvme-ns,bus={name},drive={file},nsid={number},{layout}".rstrip(","),
            ]
    words += ["-object", "memory-backend-ram,id=peer,size=64M"]
    return [*words, "-device", f"ivshmem-plain,memdev=peer,addr={PEER_SLOT}"]


class Machine(Guest):
    peer = f"0000:00:{PEER_SLOT:02x}.0"

    def sh(self, command, status=0):
        got, output = self.run(command)
        assert got == status, f"{command}\n{output}"
        return output

    def address(self, name):
        return f"0000:00:{CONTROLLERS[name][0]:02x}.0"

    def bind(self, name, namespace=1):
        """Gives the drive to Headrace, and the store's name."""
        self.sh(f"headrace nvme bind --yes {self.address(name)}")
        return f"nvme://{self.address(name)}/{namespace}"

    def unbind(self, name):
        """Gives the drive to Linux, and the first namespace's device once that is there."""
        address = self.address(name)
        self.sh(f"headrace nvme unbind {address}")
        return self.sh(
            # Linux numbers namespaces in the order in which it finds them.
            f"until disk=$(grep -lsx 1 /sys/bus/pci/devices/{address}/nvme/*/nvme*n*/nsid"
            " | cut -d/ -f9 | grep .)"
            " && disk=/dev/$(echo $disk | sed 's/c[0-9]*//') && head -c1 $disk >/dev/null 2>&1;"
            " do sleep 0.1; done; echo $disk"
        ).strip()

    def driver(self, name):
        return Path(
            self.sh(f"readlink /sys/bus/pci/devices/{self.address(name)}/driver").strip()
        ).name


@pytest.fixture(scope="session")
def boots(tmp_path_factory):
    if reason := why_no_guest():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("guest")
    programs = [PROGRAM, *(PROGRAM.parent / "tests" / name for name in ("test_nvme", "test_mix"))]
    running = []

    def boot():
        if not running or running[-1].process.poll() is not None:
            running.append(Machine(folder, programs, devices(folder)))
        return running[-1]

    yield boot
    if running:
        running[-1].stop()
    shutil.rmtree(folder)


@pytest.fixture
def machine(boots):
    """The guest, booted again if an earlier test left it hung."""
    return boots()
