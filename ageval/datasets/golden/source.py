"""A golden file that is being read: its text, and what was found wrong with it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NoReturn, TextIO

from ageval.core.diagnostics import Diagnostic
from ageval.core.errors import AgevalError, suggest
from ageval.datasets.golden import limits

_BYTE_ORDER_MARK = "\ufeff"
_LINES_SHOWN = 10
_REPEATS_SHOWN = 100

Report = Callable[[Diagnostic], None]  # of the line that is being read


class _Unreadable(Exception):
    """The rest of the file cannot be read."""


class Source:
    """A file, with the problems and diagnostics of its lines."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.path = path
        self._encoding = encoding
        self._problems: dict[str, list[int]] = {}
        self._diagnostics: dict[Diagnostic, list[int]] = {}

    def problem(self, line: int, message: str) -> None:
        self._problems.setdefault(message, []).append(line)

    def report(self, line: int, diagnostic: Diagnostic) -> None:
        self._diagnostics.setdefault(diagnostic, []).append(line)

    def give_up(self, line: int, message: str) -> NoReturn:
        self.problem(line, message)
        raise _Unreadable

    def diagnostics(self) -> list[Diagnostic]:
        """Return each one once, with all its lines."""
        return [
            replace(diagnostic, text=f"{place(self.path, lines)}: {diagnostic.text}")
            for diagnostic, lines in self._diagnostics.items()
        ]

    def warnings(self) -> list[str]:
        return [diagnostic.text for diagnostic in self.diagnostics()]

    def raise_problems(self) -> None:
        report = []
        for text, found in self._problems.items():
            lines = sorted(set(found))
            if len(lines) > _REPEATS_SHOWN:  # said once, so that it buries no other problem
                report.append((lines[0], f"{self.path}, lines {_ranges(lines)}: {text}"))
            else:
                report += [(line, f"{place(self.path, [line])}: {text}") for line in lines]
        if report:
            raise AgevalError("\n".join(text for _, text in sorted(report, key=itemgetter(0))))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns whatever stops the reading into a message."""
        try:
            self._refuse_unfit_file()
            yield
        except _Unreadable:
            pass
        except UnicodeError:
            self.problem(self._undecodable_line(), self._wrong_encoding())
        except OSError as error:
            reason = error.strerror or error
            raise AgevalError(f"{self.path} cannot be read: {reason}. Check the path.") from None

    def lines(self) -> Iterator[str]:
        """The text line by line, with every kind of line ending as a line feed."""
        with self._open() as file:
            number = 1
            line = self._opening(file.readline(limits.LINE_CHARACTERS + 1))
            while line:
                if len(line) > limits.LINE_CHARACTERS:
                    size = limits.LINE_CHARACTERS // limits.MB
                    self.give_up(number, f"the line is over the limit of {size} MB. Shorten it.")
                yield line
                number += 1
                line = file.readline(limits.LINE_CHARACTERS + 1)

    def text(self) -> str:
        with self._open() as file:
            return self._opening(file.read())

    def _open(self) -> TextIO:
        try:
            return self.path.open(encoding=self._encoding)
        except LookupError:
            raise AgevalError(
                f"--encoding {self._encoding} names no text encoding. "
                "Use a name such as utf-8, utf-16, cp1252 or cp949."
            ) from None

    def _opening(self, text: str) -> str:
        if "\0" in text[:2]:  # UTF-16 without its mark is valid UTF-8, full of zeros
            self.give_up(1, self._wrong_encoding())
        return text.removeprefix(_BYTE_ORDER_MARK)

    def _wrong_encoding(self) -> str:
        return (
            f"the text is not {self._encoding.upper()}. Save the file as UTF-8, or name its "
            "encoding with --encoding (such as cp1252, cp949 or utf-16)."
        )

    def _undecodable_line(self) -> int:
        try:
            self.path.read_bytes().decode(self._encoding)
        except UnicodeDecodeError as error:
            return error.object.count(b"\n", 0, error.start) + 1
        except UnicodeError:
            pass
        return 1

    def _refuse_unfit_file(self) -> None:
        if not self.path.exists():
            beside = [each for each in self.path.parent.glob("*.*") if each.is_file()]
            alike = [each.name for each in beside if each.stem == self.path.stem]
            alike = alike or [each.name for each in beside if each.suffix == self.path.suffix]
            fix = suggest(self.path.name, alike) or "Check the path."
            raise AgevalError(f"There is no file {self.path}. {fix}")
        if not self.path.is_file():
            raise AgevalError(f"{self.path} is not a file. Name the file that holds the cases.")
        if self.path.stat().st_size > limits.FILE_BYTES:
            size = limits.FILE_BYTES // limits.MB
            raise AgevalError(f"{self.path} is over the limit of {size} MB. Split it.")


def _ranges(lines: list[int]) -> str:
    grouped = groupby(enumerate(lines), key=lambda pair: pair[1] - pair[0])
    runs = ([line for _, line in run] for _, run in grouped)
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def place(path: Path, lines: list[int]) -> str:
    """Such as `golden.csv, line 3` or `golden.csv, lines 3, 4`. Line 0 is the file as a whole."""
    lines = sorted(set(lines))
    if lines == [0]:
        return str(path)
    shown = ", ".join(map(str, lines[:_LINES_SHOWN]))
    more = f" and {len(lines) - _LINES_SHOWN:,} more" if len(lines) > _LINES_SHOWN else ""
    return f"{path}, {'line' if len(lines) == 1 else 'lines'} {shown}{more}"
