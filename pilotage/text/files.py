"""Reads text files as people save them: in UTF-8, UTF-16 or Windows-1252, with any line ending."""

import codecs
import json
import os

from pilotage.base.errors import DataError

MAX_ITEMS = 1_000_000  # Rows of a sheet, lines of a list, or items of a step.
MAX_TEXT_BYTES = 100_000  # Linux passes no argument or variable of over 128 KiB.


def read(path: str | os.PathLike[str], limit: int = 256 << 20) -> str:
    """The text of a file of at most `limit` bytes, with \\n for every line ending."""
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            large = os.fstat(file.fileno()).st_size > limit
            data = b"" if large else file.read(limit + 1)
    except OSError as error:
        raise DataError(f"{name}: cannot be read: {error.strerror}. Check the path.") from None
    if large or len(data) > limit:
        raise DataError(f"{name}: larger than the limit of {limit / 2**20:g} MiB for such a file.")
    text = _decode(data)
    if text is None or "\0" in text:
        raise DataError(f"{name}: not a text file. Save it as plain text, in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str | None:
    data = data.removeprefix(codecs.BOM_UTF8)
    if data.isascii() and b"\0" not in data:
        return data.decode()  # Loading the library would add a tenth of a second to most starts.
    from bs4 import UnicodeDammit

    # Latin-1 fits any bytes, so the library never goes on to its statistical guesses.
    decoded = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252", "latin-1"])
    return None if decoded.original_encoding == "latin-1" else decoded.unicode_markup
