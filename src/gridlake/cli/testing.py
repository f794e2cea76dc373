"""The work of `gridlake test`: finding the cases, running them, and saying how each went."""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gridlake.base import machine
from gridlake.base.connection import queries_limited_to
from gridlake.base.errors import UsageError
from gridlake.base.text import counted, printable, tell
from gridlake.base.threads import in_threads
from gridlake.cases import of_models, of_pipelines
from gridlake.cases.folders import TESTS, cases_in
from gridlake.cases.verdicts import Verdict
from gridlake.engine import pipelines
from gridlake.lake.store import CONFIG_NAME
from gridlake.project import config
from gridlake.project.definition import Project
from gridlake.spec.model import Pipeline


def _shown(path: Path) -> Path:
    """A path from the working folder, if it lies below that."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _with_callees(some: Iterable[Pipeline]) -> Iterator[Pipeline]:
    for pipeline in some:
        yield pipeline
        yield from _with_callees(call.callee for call in pipeline.calls.values())


def _is_a_pipeline(folder: Path) -> bool:
    return any(folder.glob("*.sql"))


def _in_a_scratch_folder(
    run_case: Callable[[Path, Path], Verdict], case: Path
) -> Verdict | UsageError:
    """Run a case. Gives its verdict, or else the mistake in it."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return run_case(case, Path(scratch))
        except UsageError as error:
            return error


@dataclass
class Tester:
    """Runs test cases, prints how each went, and counts the outcomes."""

    update: bool
    debug: bool
    only: Path | None = None  # the one case to run
    counts: Counter[str] = field(default_factory=Counter)

    def _report_mistake(self, error: object) -> None:
        """A mistake ends only the case or the pipeline that it is in."""
        self.counts["mistakes"] += 1
        sys.stdout.flush()
        tell("error", error)

    def _cases_in(self, folder: Path) -> list[Path]:
        return [self.only] if self.only else cases_in(_shown(folder))

    def _report(self, case: Path, verdict: Verdict | UsageError) -> None:
        if isinstance(verdict, UsageError):
            self._report_mistake(verdict)
            return
        for line in verdict.debug_lines:
            print(printable(line), file=sys.stderr)
        status = "failed" if verdict.faults else "passed"
        self.counts[status] += 1
        for path in verdict.updated:
            print(printable(f"wrote {path}"))
        print(printable(f"{case}: {status}"))
        for line in verdict.faults:
            print(printable(f"  {line}".rstrip()))

    def _test_pipeline(self, pipeline: Pipeline) -> None:
        run_case = partial(of_pipelines.run_case, pipeline, update=self.update, debug=self.debug)
        cases = self._cases_in(Path(str(pipeline.folder)))
        verdicts = in_threads(partial(_in_a_scratch_folder, run_case), cases, machine.cores())
        for case, verdict in zip(cases, verdicts, strict=True):
            self._report(case, verdict)

    def _test_models(self, project: Project, folder: Path) -> None:
        cases = self._cases_in(folder)
        if not cases:
            return
        with queries_limited_to(project.timeout), of_models.model_cases(project) as models:
            run_case = partial(models.run_case, update=self.update)
            for case in cases:
                self._report(case, _in_a_scratch_folder(run_case, case))

    def _test_project(self, folder: Path) -> None:
        project = config.load(folder, alerting=False)
        for error in dict.fromkeys(str(job.error) for job in project.broken):
            self._report_mistake(error)
        if not self.only:
            used = _with_callees(job.pipeline for job in project.all_jobs)
            by_folder = {pipeline.folder: pipeline for pipeline in used if not pipeline.is_builtin}
            for pipeline in by_folder.values():
                self._test_pipeline(pipeline)
        self._test_models(project, folder)

    def test(self, folder: Path) -> None:
        """Run the cases of a project, a pipeline or a folder of pipelines, or else one case."""
        if not folder.is_dir():
            raise UsageError(f"{folder} is no folder")
        if (folder / CONFIG_NAME).exists():
            self._test_project(folder)
        elif _is_a_pipeline(folder):
            self._test_pipeline(pipelines.in_folder(folder))
        elif folder.resolve().name == TESTS and not self.only:
            self.test(folder.resolve().parent)
        elif folder.resolve().parent.name == TESTS and not self.only:
            self.only = folder
            self.test(folder.resolve().parent.parent)
        elif not self.only:
            for summary in sorted(folder.glob("[!._]*/summary.sql")):
                try:
                    self._test_pipeline(pipelines.in_folder(summary.parent))
                except UsageError as error:
                    self._report_mistake(error)


def run_cases(folder: Path | None, update: bool, debug: bool) -> int:
    """Run the cases in a folder, print the totals, and return the exit code."""
    tester = Tester(update, debug)
    tester.test(folder or Path())
    counts = tester.counts
    if not counts:
        raise UsageError(
            f"{folder or 'this folder'} has no test case. Give the FOLDER of a project or a "
            "pipeline, in which a case is a folder such as "
            f"{TESTS}/NAME, with expected/TABLE.csv in it"
        )
    totals = [f"{counts[status]:,} {status}" for status in ("passed", "failed") if counts[status]]
    if counts["mistakes"]:
        totals.append(counted(counts["mistakes"], "mistake"))
    print(", ".join(totals))
    if counts["mistakes"]:
        return 2
    return 1 if counts["failed"] else 0
