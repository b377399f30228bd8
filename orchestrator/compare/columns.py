"""What the name of a column suggests that it holds.

No name makes a column matter: any column may. A name can only explain why one differs between
runs that are otherwise replicates.
"""

import re

from orchestrator.compare.sources import short_name

# Each pattern is matched against the whole of `words(column)`.
SEED = re.compile(r"(.* )?(seed|random state)")
STEP = re.compile(r"((train|trainer|training|global|current) )*(epoch|step|iter|iteration)")
FOLD = re.compile(r"(.* )?(fold|split)")
IDENTIFIER = re.compile(
    r"(run|trial|(slurm )?job|exp|experiment|rep|repeat|replicate)( (id|no|number|index|name))?"
    r"|id|name|index|number|n|pid|uuid"
)
LOCATION = re.compile(r"(.* )?(dir|logdir|folder|path|file|uri|url|rev|hash)")
BOOKKEEPING = re.compile(
    r"(.* )?(time|date|timestamp|runtime|duration|elapsed|seconds)|(created|updated)( at| on)?"
    r"|(datetime|date|time) (start|end|complete)|host|hostname|node|user|notes?|comments?|sweep"
    r"|wandb( .*)?|(.* )?(throughput|flos|flops|per sec|per second)"
)
OUTCOME = re.compile(r"(best|final|last|stop|stopped) (epoch|step|iter|iteration)")
EVALUATED = re.compile(r"(.* )?(val|valid|validation|dev|eval|test|heldout|best|final)( .*)?")
MEASUREMENT = re.compile(r"(.* )?(score|norm|memory|mem|speed)")
SUMMARY_WORD = re.compile(
    r"(?i)(mean|avg|average|median|std|stdev|std\.? ?dev|sd|se|sem|var|variance|min|max|best"
    r"|total|sum|all|count|ensemble)[.:]?"
)


def words(column: str) -> str:
    """Return a column's name as lower-case words with single spaces between them."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", short_name(column))
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def is_named(column: str, *patterns: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(words(column)) for pattern in patterns)
