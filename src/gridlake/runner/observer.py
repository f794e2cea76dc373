"""Hearing of a batch's progress."""

from gridlake.results import Outcome


class Observer:
    """Its methods may be called from any thread."""

    def found(self, inputs: int) -> None: ...

    def progress(self, input: str, step: str, done: int, total: int) -> None: ...

    def finished(self, outcome: Outcome) -> None: ...

    def note(self, text: str) -> None:
        """Hear of something about the job as a whole."""


class Observers(Observer):
    """Tells each of several."""

    def __init__(self, *observers: Observer) -> None:
        self.observers = observers

    def found(self, inputs: int) -> None:
        for observer in self.observers:
            observer.found(inputs)

    def progress(self, input: str, step: str, done: int, total: int) -> None:
        for observer in self.observers:
            observer.progress(input, step, done, total)

    def finished(self, outcome: Outcome) -> None:
        for observer in self.observers:
            observer.finished(outcome)

    def note(self, text: str) -> None:
        for observer in self.observers:
            observer.note(text)
