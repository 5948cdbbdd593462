"""Self-contained HTML pages: no script, no network, and every picture inside the file."""

import base64
from typing import Any

import jinja2

from knc_dask.io.folders import writable, write_file
from knc_dask.io.storage import Url, locate
from knc_dask.model.errors import UserError
from knc_dask.model.version import VERSION
from knc_dask.report import text

_SIGNATURE = b'<meta name="generator" content="knc-dask'  # as templates/base.html writes it


def render(template: str, **values: Any) -> bytes:
    """Fill one of the templates. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("knc_dask.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        label=text.label_text,
        percent=text.percent,
        counted=text.counted,
        rule=text.rule_text,
        number="{:,}".format,
        data_url=_data_url,
    )
    return environment.get_template(template).render(release=VERSION, **values).encode()


def check_page_destination(url: Url) -> None:
    """A page may replace an earlier page of ours, and nothing else."""
    fs, path = locate(url)
    if fs.exists(path) and not (fs.isfile(path) and _SIGNATURE in fs.head(path, 512)):
        raise UserError(f"{url} exists and is not a knc report. Name a new file, such as a.html.")


def write_page(url: str, page: bytes) -> None:
    check_page_destination(url)
    with writable(url):
        write_file(url, page)


def _data_url(image: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
