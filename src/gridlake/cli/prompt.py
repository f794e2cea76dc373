"""The SQL prompt: editing, history, completion and the dot commands."""

import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.output import create_output

from gridlake.base.errors import GridlakeError, UsageError, unknown
from gridlake.base.parser import is_complete
from gridlake.base.text import tell
from gridlake.cli import table_listing
from gridlake.cli.session import Session
from gridlake.spec import lineage

_HELP = """\
End a statement with ; to run it. Tab completes tables and columns, the arrows and Ctrl-R
search the history, and Ctrl-C ends a query.

.tables [NAME]   list the tables, or those of one pipeline
.schema NAME     a table's grain, columns and inputs
.help            this text
.quit            leave, as does Ctrl-D"""
_LEAVING = ("exit", "quit", ".exit", ".quit", "\\q")
_COMMANDS = (".tables", ".schema", ".help", ".quit")


class _Names(Completer):
    """Completes tables, and the columns of those that the text names, or else of all."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        word = re.split(r"[^\w.]", document.text_before_cursor)[-1].lower()
        tables = self.session.snapshot.tables()
        named = [table for name, table in tables.items() if name.lower() in document.text.lower()]
        columns = sorted(
            {column.name for table in named or tables.values() for column in table.columns}
        )
        whole = [name for name in (*_COMMANDS, *sorted(tables)) if name.lower().startswith(word)]
        if not word:
            whole = sorted(tables)
        if not whole or "." not in word:
            last = word.rpartition(".")[2]  # after an alias
            matching = (name for name in columns if name.lower().startswith(last))
            yield from (Completion(name, -len(last)) for name in matching)
        yield from (Completion(name, -len(word)) for name in whole)


def _history() -> History:
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    path = state / "gridlake" / "history"
    with suppress(OSError):  # the home folder may be read-only
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
        return FileHistory(path)
    return InMemoryHistory()


def _is_command(text: str) -> bool:
    return text.lstrip().startswith(".") or text.strip(" ;\n").lower() in _LEAVING


def _obey(session: Session, text: str) -> None:
    command, *names = text.strip(" ;\n").split()
    tables = session.snapshot.tables()
    if command == ".help":
        print(_HELP)
    elif command == ".tables":
        table_listing.overview(
            lineage.tables_named(tables, names) or lineage.in_listing_order(tables.values())
        )
    elif command == ".schema":
        for table in lineage.tables_named(tables, names) or lineage.in_listing_order(
            tables.values()
        ):
            table_listing.describe(table)
    else:
        raise UsageError(unknown("command", command, _COMMANDS))


def converse(session: Session, form: str) -> None:
    """Answer statements and dot commands at a prompt, until the user leaves."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Ctrl-C ends a query only

    @Condition
    def goes_on() -> bool:
        text = editor.default_buffer.text
        return bool(text.strip()) and not _is_command(text) and not is_complete(text)

    editor: PromptSession[str] = PromptSession(
        "gridlake> ",
        multiline=goes_on,
        prompt_continuation="      ... ",
        history=_history(),
        completer=_Names(session),
        complete_while_typing=False,
        output=create_output(always_prefer_tty=True),
    )
    print("End a statement with ; and leave with Ctrl-D. .help says more.", file=sys.stderr)
    while True:
        try:
            text = editor.prompt()
            if text.strip(" ;\n").lower() in _LEAVING:
                return
            session.catch_up()
            if _is_command(text):
                _obey(session, text)
            else:
                session.answer(text, form)
            sys.stdout.flush()
        except EOFError:
            return
        except KeyboardInterrupt:
            continue
        except GridlakeError as error:
            tell("error", error)
