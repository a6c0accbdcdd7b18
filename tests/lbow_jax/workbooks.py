"""Writes the least .xlsx file that holds some sheets."""

import io
import zipfile
from xml.sax.saxutils import escape

_RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def _cell(place, value):
    if isinstance(value, str):
        return f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
    return f'<c r="{place}" t="{"b" if isinstance(value, bool) else "n"}"><v>{value + 0}</v></c>'


def _row(number, values):
    cells = (_cell(f"{chr(ord('A') + i)}{number}", value) for i, value in enumerate(values))
    return f'<row r="{number}">{"".join(cells)}</row>'


def _relations(*links):
    listed = (f'<Relationship Id="{i}" Type="{_RELATIONS}/{t}" Target="{p}"/>' for i, t, p in links)
    return f"<Relationships>{''.join(listed)}</Relationships>"


def xlsx(**sheets):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        book = f'<workbook xmlns:r="{_RELATIONS}"><sheets>{listed}</sheets></workbook>'
        links = [(name, "worksheet", f"worksheets/{name}.xml") for name in sheets]
        archive.writestr("_rels/.rels", _relations(("b", "officeDocument", "xl/workbook.xml")))
        archive.writestr("xl/workbook.xml", book)
        archive.writestr("xl/_rels/workbook.xml.rels", _relations(*links))
        for name, rows in sheets.items():
            data = "".join(_row(number, row) for number, row in enumerate(rows, 1))
            sheet = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
            archive.writestr(f"xl/worksheets/{name}.xml", sheet)
    return content.getvalue()
