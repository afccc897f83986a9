"""Find a text file's encoding, and give its text as UTF-8."""

import codecs
import re
from pathlib import Path

from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.sources.files.blocks import Unfinished
from loadbook.sources.files.limits import MB

UTF8 = "utf-8"
_BOMS = (
    (codecs.BOM_UTF8, UTF8),
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's, with which it starts
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WESTERN = "cp1252"
_SAMPLE_BYTES = 64 << 10
# What other code pages look like when read as cp1252: a word of nothing but accents, a sign
# inside a word, or a capital with an accent after a small letter.
_GARBLED = re.compile(
    r"[À-ÿ]{4}|[a-z][À-ÖØ-ÞŠŽŒŸ]|[A-Za-z][†‡ˆ˜ƒ‚„‰¢£¤¥¦§¨¬¯±¶¸¹³¼½¾¿÷”][a-z]|[£¥¦¨¬¯¸¼½¾][À-ÿ]"  # noqa: RUF001
    r"|Ÿ[a-z]|[^\x00-\x7f]{5}"
)
_SURE_COHERENCE = 0.4


def detect(path: Path, label: str, given: str | None, remembered: str | None) -> str:
    """A byte order mark is believed before anything else."""
    with path.open("rb") as file:
        head = file.read(4096)
    if marked := next((name for mark, name in _BOMS if head.startswith(mark)), None):
        return marked
    if given:
        return UTF8 if given == "utf-8-sig" else given
    for name, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if head.count(0) * 0.9 <= high_bytes.count(0) > len(high_bytes) / 2:
            return name
    if len(re.findall(rb"[\x00-\x08\x0e-\x19]", head)) > max(2, len(head) / 50):
        raise LoadbookError(
            f"{label} is not text, Parquet, a workbook, gzip or zip. Leave it out with a narrower "
            "`files` pattern, or name its encoding with `format: {encoding: NAME}`."
        )
    sample = _lines_beyond_ascii(path)
    text = sample.decode(UTF8, "surrogateescape")
    # Other encodings hardly ever make valid UTF-8, so a few bad bytes are damage: bad rows.
    bad = len(re.findall("[\udc80-\udcff]", text))
    if len(re.findall("[^\x00-\x7f\udc80-\udcff]", text)) >= bad:
        return UTF8
    if remembered and not remembered.startswith("utf"):
        return remembered
    return _code_page(sample, label)


def as_utf8(path: Path, encoding: str, label: str, copy: Path, cancel: Cancel) -> Path:
    if encoding == UTF8:
        return path
    decoder = codecs.getincrementaldecoder(encoding)()
    lines = 1
    with path.open("rb") as source, copy.open("wb") as sink:
        try:
            while data := source.read(MB):
                cancel.check()
                text = decoder.decode(data)
                lines += text.count("\n")
                sink.write(text.encode())
        except UnicodeError as error:
            before = data[: getattr(error, "start", 0)]
            raise LoadbookError(
                f"{label}, line {lines + before.count(10):,} has bytes that are not {encoding}. "
                "Name the file's encoding with `format: {encoding: NAME}`, or have it sent again."
            ) from None
    if decoder.getstate()[0]:
        raise Unfinished("it ends inside a character")
    return copy


def _lines_beyond_ascii(path: Path) -> bytes:
    """From anywhere in the file: the first accent may come after a million plain rows."""
    found = bytearray()
    with path.open("rb") as file:
        while len(found) < _SAMPLE_BYTES and (data := file.read(MB)):
            if not data.isascii():
                lines = (data + file.readline(MB)).splitlines(keepends=True)
                found += b"".join(line for line in lines if not line.isascii())
    return bytes(found[: found.find(b"\n", _SAMPLE_BYTES) + 1 or 2 * MB])


def _code_page(sample: bytes, label: str) -> str:
    western = sample.decode(_WESTERN, "replace")
    words = re.findall(r"[^\s,;|]*[^\x00-\x7f][^\s,;|]*", western[:_SAMPLE_BYTES], re.ASCII)
    odd = sum(1 for word in words if _GARBLED.search(word))
    if "\ufffd" not in western and odd * 10 <= len(words):
        return _WESTERN

    from charset_normalizer import from_bytes

    guesses = list(from_bytes(sample))
    if guesses and guesses[0].coherence >= _SURE_COHERENCE:
        best = guesses[0]
        rivals = [one for one in guesses[1:] if one.coherence >= best.coherence]
        if not any(one.chaos <= best.chaos for one in rivals):
            return codecs.lookup(best.encoding).name
    raise LoadbookError(
        f"{label} is not UTF-8, and does not read well as cp1252. Name its encoding, as in "
        "`format: {encoding: cp1250}` (Central European), cp1251 (Cyrillic), cp850 (DOS), "
        "mac-roman, shift_jis or cp1252."
    )
