"""Makes a file's content, or a folder's names, survive a crash."""

import errno
import os


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Not every file system syncs.
            raise
    finally:
        os.close(descriptor)
