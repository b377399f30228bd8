"""What the sweep ran on, what it cost, and how to run it again."""

from orchestrator.reports.document import Block, Bullets, Code, PageTable
from orchestrator.reports.results import Results
from orchestrator.reports.tables import STATES, Tables
from orchestrator.reports.wording import counted, listed, number
from orchestrator.spec.durations import format_duration as duration
from trainables.facts import COUNT_TITLES

DATA_HEADERS = {"rows": "Scored rows", **COUNT_TITLES}


def data_table(tables: Tables) -> list[Block]:
    tasks = tables.metrics.dropna(subset="rows").set_index("metric")
    shown = [name for name in DATA_HEADERS if tasks[name].notna().any()]
    rows = [[task, *(number(n, ",.0f") for n in facts)] for task, facts in tasks[shown].iterrows()]
    headers = ["Task", *(DATA_HEADERS[name] for name in shown)]
    note = "As the baseline saw them, or else the first arm with a result."
    return [PageTable(headers, "n" + "d" * len(shown), rows, note)] if rows else []


def cost_blocks(results: Results, tables: Tables) -> list[Block]:
    cost = tables.cost
    if cost.empty:
        return []
    rows = [
        [phase, *(f"{sums[name]:,.0f}" for name in ("trials", *STATES)), duration(sums["seconds"])]
        for phase, sums in cost.drop(columns="arm").groupby("phase", sort=False).sum().iterrows()
    ]
    note = f"{counted(cost['trials'].sum(), 'trial')} ran for {duration(cost['seconds'].sum())}."
    if results.shared_seconds:
        note += f" Work that they shared took another {duration(results.shared_seconds)}."
    if results.wall_seconds:
        note += f" The sweep took {duration(results.wall_seconds)} by the clock."
    if "superseded" in set(cost["phase"]):
        note += " Superseded trials are of an earlier winner or budget, and in no other table."
    headers = ["Phase", "Trials", *(state.capitalize() for state in STATES), "Time"]
    return [PageTable(headers, "n" + "d" * 6, rows, note)]


def reproduction(results: Results) -> list[Block]:
    """The command, and every value that the trials in the table ran with."""
    values: dict[str, dict[str, None]] = {}
    for trial in (t for arm in results.arms for study in arm.studies for t in study.trials):
        for key, value in {**trial.notes, **trial.environment}.items():
            values.setdefault(key, {})[str(value)] = None
    facts = [(key, listed(each)) for key, each in values.items()]
    return [*[Code(results.command)] * bool(results.command), *[Bullets(facts)] * bool(facts)]
