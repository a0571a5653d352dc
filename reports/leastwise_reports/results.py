"""The results of a comparison, from which the whole report is generated."""

import os

import msgspec
from msgspec import Struct

from leastwise.kit import read_record
from leastwise_reports.ranking import KIND_TITLES, Ranking, Standing
from leastwise_reports.records import FORMAT, Environment, FilePath, ProblemInfo, Run, check_grid_size, group_runs
from leastwise_reports.tables import format_markdown, make_ranking_table

_MAX_MEGABYTES = 256  # The decoded JSON takes several times the file's size in memory.


class Results(Struct, kw_only=True):
    """A whole comparison. Printing it gives the rankings."""

    format: int
    environment: Environment = {}
    problems: list[ProblemInfo] = []
    runs: list[Run]

    def __post_init__(self) -> None:
        if len({(run.problem, run.label) for run in self.runs}) < len(self.runs):
            raise ValueError("two runs have the same problem and label")
        info_by_name = {info.name: info for info in self.problems}
        names = dict.fromkeys(run.problem for run in self.runs)
        self.problems = [info_by_name.get(name) or ProblemInfo(name) for name in names]
        check_grid_size(len(names), len(self.labels()))

    def labels(self) -> list[str]:
        """The solvers' labels, in the order in which they ran."""
        return list(dict.fromkeys(run.label for run in self.runs))

    def runs_by_kind(self) -> dict[str, list[Run]]:
        """The runs that applied, for each kind of problem that has any."""
        kinds = {info.name: info.kind for info in self.problems}
        applicable = (run for run in self.runs if run.verdict != "not-applicable")
        groups = group_runs(applicable, lambda run: kinds[run.problem])
        return {kind: groups[kind] for kind in KIND_TITLES if kind in groups}

    def __repr__(self) -> str:
        return format_markdown(map(make_ranking_table, list_rankings(self)), escape=False)

    def _repr_markdown_(self) -> str:
        return format_markdown(map(make_ranking_table, list_rankings(self)))


def load_results(path: FilePath) -> Results:
    """Read a `results.json`, or the one in a report's directory."""
    path = os.path.join(path, "results.json") if os.path.isdir(path) else path
    return read_record(path, msgspec.json.decode, Results, version=FORMAT, megabytes=_MAX_MEGABYTES)


def rank(results: Results) -> dict[str, list[Standing]]:
    """For each kind of problem: most solved first, then fewest false successes, most digits and lowest time."""
    return {ranking.kind: ranking.standings for ranking in list_rankings(results)}


def list_rankings(results: Results) -> list[Ranking]:
    """The ranking for each kind of problem that has applicable runs."""
    return [Ranking(kind, runs) for kind, runs in results.runs_by_kind().items()]
