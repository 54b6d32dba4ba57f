"""The text in a file, however it was compressed, encoded or given its line ends."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path

__all__ = ["UnreadableFile", "decoded", "text_of"]

_BLOCK = 1 << 18
_FALLBACK = "chartside-windows-1252"
_OTHER_KINDS = {
    b"PK\x03\x04": "It is a ZIP archive or a spreadsheet workbook. Unpack it, or save it as text.",
    b"\xd0\xcf\x11\xe0": "It is a spreadsheet workbook or an Office document. Save it as text.",
    b"\xfd7zXZ": "It is compressed with xz. Unpack it; only gzip is read.",
    b"BZh9": "It is compressed with bzip2. Unpack it; only gzip is read.",
    b"\x28\xb5\x2f\xfd": "It is compressed with Zstandard. Unpack it; only gzip is read.",
    b"%PDF": "It is a PDF document.",
}


class UnreadableFile(Exception):
    """The file, or the rest of it, cannot be read. The message is a sentence without the file's name."""


def text_of(path: Path) -> Generator[str, None, None]:
    """A file's text in blocks, with "\\n" for every line end. Raises UnreadableFile where it breaks off.

    gzip, UTF-16 and UTF-32 are told by content. In other text, a byte that is not UTF-8 is Windows-1252.
    """
    try:
        with ExitStack() as stack:
            stream: io.BufferedReader | gzip.GzipFile = stack.enter_context(path.open("rb"))
            for _ in range(2):  # a download may compress what was compressed already
                if stream.peek(2).startswith(b"\x1f\x8b"):
                    stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            block = stream.read1(_BLOCK)
            _refuse_other_kinds(block)
            decoder = _decoder_for(block)
            while block:
                yield decoder.decode(block)
                block = stream.read1(_BLOCK)
            yield decoder.decode(b"", final=True)
    except EOFError:
        raise UnreadableFile("The compressed file is cut short.") from None
    except (gzip.BadGzipFile, zlib.error):
        raise UnreadableFile("The compressed file is damaged.") from None
    except FileNotFoundError:
        raise UnreadableFile("There is no such file.") from None
    except OSError as error:
        raise UnreadableFile(f"It cannot be read: {error.strerror}.") from None


def decoded(content: bytes) -> str:
    """Text that is already in memory, by the same rules of encoding and line ends."""
    return _decoder_for(content).decode(content, final=True)


def _refuse_other_kinds(start: bytes) -> None:
    for signature, advice in _OTHER_KINDS.items():
        if start.startswith(signature):
            raise UnreadableFile(advice)
    if start[257:262] == b"ustar":
        raise UnreadableFile("It is a tar archive. Unpack it first.")


def _decoder_for(start: bytes) -> io.IncrementalNewlineDecoder:
    encoding = json.detect_encoding(start)
    errors = _FALLBACK if encoding.startswith("utf-8") else "replace"
    return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


codecs.register_error(_FALLBACK, _as_windows_1252)
