"""Find where a path really leads, and make the mirror copy-on-write on the way.

The mirror serves where no view can be mounted. In it, a link at `MIRROR/a/b` stands in for `/a/b`.
Just before the run reaches it, a folder's link becomes a real folder of such links. A file's link
becomes a copy just before the run changes the file. So the run reads the real files, and what it
writes stays in the mirror.
"""

import errno
import os
from collections.abc import Callable

from ...probe.wire.files import SHARED_MEMORY
from .plan import Plan, is_within

_MOST_LINKS = 40


def is_special(path: str) -> bool:
    """Whether it is a device or one of the kernel's files, which mean something else here."""
    return path.startswith(("/proc/", "/sys/", "/dev/")) and not is_within(path, [SHARED_MEMORY])


class Resolver:
    def __init__(self, plan: Plan, on_link: Callable[[str], None]) -> None:
        """`on_link` is told of each link that is followed."""
        self._mirror, self._on_link = plan.mirror, on_link
        self.writable = [*plan.own, *(folders[0] for folders in plan.layers)]
        self._folders: dict[str, str] = {"": ""}

    def forget(self) -> None:
        """Call whenever the run may change where a folder's path leads."""
        self._folders = {"": ""}

    def unmirrored(self, place: str) -> str:
        """The path that a place in the mirror stands for. Any other stands for itself."""
        in_mirror = self._mirror and place.startswith(f"{self._mirror}/")
        return place.removeprefix(self._mirror) if in_mirror else place

    def resolve(self, path: str, *, follow: bool, to_write: bool = False, links: int = 0) -> str:
        """As `os.path.realpath`, but the root is empty. `follow` is for a link at the end."""
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = self.resolve(folder, follow=True, links=links)
        if name in ("", ".", ".."):
            return (
                self._folders[folder].rpartition("/")[0] if name == ".." else self._folders[folder]
            )
        place = f"{self._folders[folder]}/{name}"
        if not follow or is_special(place) or not os.path.islink(place):
            return place
        if links > _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        if self._made_real(place, to_write):
            return place
        self._on_link(place)
        target = os.path.join(self._folders[folder] or "/", os.readlink(place))
        return self.resolve(target, follow=True, to_write=to_write, links=links + 1)

    def before_listing(self, folder: str) -> None:
        """The folders in it must look like folders, or `os.walk` would not enter them."""
        if self.unmirrored(folder) != folder:
            for entry in os.scandir(folder):
                if entry.is_symlink():
                    self._made_real(entry.path, to_write=False)

    def _made_real(self, link: str, to_write: bool) -> bool:
        real = self.unmirrored(link)
        if os.readlink(link) != real or is_within(os.path.realpath(real), self.writable):
            return False
        if os.path.isdir(real) and os.access(real, os.R_OK):
            names = os.listdir(real)
            os.unlink(link)
            os.mkdir(link)
            for name in names:
                os.symlink(f"{real}/{name}", f"{link}/{name}")
        elif to_write and os.path.isfile(real):
            import shutil  # Few runs need it, and every run waits for this module.

            os.replace(shutil.copy2(real, f"{link}.rlharness-copy"), link)
        else:
            return False
        return True
