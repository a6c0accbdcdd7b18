"""Keeps a spreadsheet from running the cells of a table that is written."""

import logging
import re

_log = logging.getLogger(__name__)
# In TSV without quoting, a spreadsheet takes off the marks that open a cell.
_FORMULA = re.compile(r'[\s"]*[=+\-@](?![-+\s]*$)')
_SIGNED_NUMBER = re.compile(r"\s*[-+][$€£]?[\d.,]+([eE][-+]?\d+| ?[%€])?\s*")
_CALL_OR_REFERENCE = re.compile(
    r"""(?x) [^\W\d]\d{0,3}\( | [|\]'][^|\]'!]*!\S | ^[\s"]*=\s*[^\W\d]  # f(x), DDE, a name
    | [-+=@*/^&(,;<>%]\s*+ ( [^\W\d][\w.]*+\s*\( | [\w.]++!\S | \$?\d++:\$?\d++\s*$
    | \$?[A-Za-z]{1,3}(\$?\d++|:\$?[A-Za-z]{1,3})\b | R\d*C\d*\b )"""
)


class FormulaGuard:
    """Puts an apostrophe before the cells that need one, and counts them."""

    def __init__(self, is_on: bool) -> None:
        self._is_on, self._count = is_on, 0

    def own(self, cell: str) -> str:
        """A user's cell changes only if it would call a function or read other cells."""
        return self.new(cell) if _FORMULA.match(cell) and _CALL_OR_REFERENCE.search(cell) else cell

    def new(self, cell: str) -> str:
        if not self._is_on or not _FORMULA.match(cell) or _SIGNED_NUMBER.fullmatch(cell):
            return cell
        self._count += 1
        return f"'{cell}"

    def report(self) -> None:
        if self._count:
            _log.warning(
                "%d cell(s) got a leading apostrophe, so that a spreadsheet does not run them as "
                "formulas; --noescape_formulas leaves them as they are",
                self._count,
            )
