"""Any exception as the one line that a terminal or a run's record shows."""

import errno

from surrogate_core.errors import SurrogateError

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def format_error_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, SurrogateError):
        return text
    if isinstance(error, KeyboardInterrupt):
        return text or "Interrupted. Rerun with the same --out to resume."
    if isinstance(error, MemoryError) or "can't allocate memory" in text:  # torch raises a RuntimeError
        return "Out of memory. Use fewer events or a smaller preset, or ask for more memory."
    if isinstance(error, OSError) and error.errno in _FULL:
        return f"The disk or your quota is full ({error.strerror}). Free some space, then repeat the command."
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    return f"{type(error).__name__}: {text[:300]}".removesuffix(": ")
