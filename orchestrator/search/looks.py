"""While settling: look at the finished rounds, and say how many each study needs next."""

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.records import Layout, Look


def with_looks(layout: Layout, ledger: Ledger) -> Layout:
    """The layout with every look that the ledger's trials allow. It writes nothing."""
    if not layout.settle:
        return layout
    # These bring scipy, which `status` and a spec's errors should not wait for.
    from orchestrator.reports.stored import results_of
    from orchestrator.verdicts.cells import read_columns
    from orchestrator.verdicts.settling import deciding_column, take_looks

    every_round = dict.fromkeys(layout.studies(), layout.settle.looks[-1])
    results = results_of(ledger, layout.model_copy(update={"rounds": every_round}))
    taken = {
        group.group: take_looks(group, deciding_column(group, read_columns(group)))
        for group in results.groups()
    }
    looks, rounds = {}, dict[str, int]()
    for arm, baseline in (pair for group in results.groups() for pair in group.pairs()):
        looks[arm.label] = own = [
            Look(
                rounds=look.rounds or 0,
                delta=float(look.delta.mean),
                low=look.low,
                high=look.high,
                verdict=look.verdict,
                stopped=look.stopped,
            )
            for look in taken[arm.group][arm.name]
        ]
        seen = own[-1].rounds if own else 0
        wanted = seen if own and own[-1].stopped else layout.settle.after(seen)
        for study in (*arm.studies, *baseline.studies):
            rounds[study.id] = max(rounds.get(study.id, 0), wanted)
    return layout.model_copy(update={"looks": looks, "rounds": rounds})
