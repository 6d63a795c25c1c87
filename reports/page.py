"""A report as one HTML file, which loads nothing and runs no script."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from . import maps, plots
from .blocks import printable
from .report import Report


def as_page(report: Report) -> str:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value, "\n\t") if type(value) is str else value,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(report=report, maps=maps, frame=plots, zip=zip)
