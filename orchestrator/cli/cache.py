from typing import Annotated

from typer import Option


def cache(
    clear: Annotated[bool, Option("--clear", help="Remove every entry")] = False,
) -> None:
    """Show or clear the cache of work that trials and sweeps share."""
    from rich.filesize import decimal

    from orchestrator.planning import cache_size
    from trainables.cache import Cache

    if clear:
        print(f"Freed {decimal(sum(map(cache_size.remove, cache_size.entries())))}.")
    entries, limit = cache_size.entries(), decimal(int(cache_size.size_limit()))
    print(f"{Cache().root}: {decimal(sum(entry.size for entry in entries))} of {limit}")
    for kind in sorted({entry.kind for entry in entries}):
        sizes = [entry.size for entry in entries if entry.kind == kind]
        print(f"  {kind}: {decimal(sum(sizes))} in {len(sizes)} entries")
