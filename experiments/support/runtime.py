"""Process-wide settings, which the commands make and the libraries never do."""

import atexit
import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
# The heap fragments, and can hold a block twice over; for larger blocks that costs too much.
_LARGEST_KEPT = 2**29


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks. Otherwise every step maps its buffers afresh, page by page."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)
        if not mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT):  # Older versions refuse so high a limit.
            mallopt(_M_MMAP_MAX, 0)


def collect_rarely() -> None:
    """Importing and compiling make millions of objects, which the collector would keep visiting."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Nor need it visit them as the process ends.


def cache_compilations() -> None:
    """Keeps compiled programs in $JAX_COMPILATION_CACHE_DIR, or else in the user's cache."""
    import jax
    import pooch

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(pooch.os_cache("lbow-jax") / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
