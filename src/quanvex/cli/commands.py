"""The list of commands. Each parses, calls a workflow and prints."""

from collections.abc import Callable
from typing import Annotated

import typer
from typer import Option

from quanvex import __version__
from quanvex.cli import exchanging, looking, training, using
from quanvex.cli.printing import say

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"quanvex {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Train hybrid quantum-classical classifiers on medical images, and measure whether the quantum part helped.

    Example: quanvex demo
    """


_COMMANDS: list[Callable[..., None]] = [
    *(training.demo, looking.inspect, training.train, using.predict, using.evaluate, using.report, using.export),
    *(using.preview, exchanging.split, exchanging.compare),
    *(training.check, training.search, training.reproduce, looking.models, looking.circuit, looking.cache),
]
for _command in _COMMANDS:
    app.command()(_command)
