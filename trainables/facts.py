"""What a trainable may say of the data behind its predictions. Reports read nothing else."""

from typing import Annotated, TypedDict, get_type_hints


class Facts(TypedDict, total=False):
    """Each is optional. A count carries its title in the report's Data table."""

    train_rows: Annotated[int, "Train rows"]
    val_rows: Annotated[int, "Val rows"]
    unlabelled_rows: Annotated[int, "Unlabelled, left out"]
    cut_texts: Annotated[int, "Texts cut"]
    max_length: Annotated[int, "Token limit"]
    shared_texts: Annotated[int, "Scored rows with a text from train or val"]
    trivial: float | list[float]  # the best answer that ignores the input, by the training rows
    span: float  # the range of the labels, as a share of which an error counts in `overall`
    fold: int  # under cross-validation: these are the rows of this fold, from 1 ...
    folds: int  # ... among so many, each scored by another part of the arm
    untrained: bool  # the part of the model that gives these predictions was never trained
    no_heldout: bool  # the scored rows also chose the model


COUNT_TITLES: dict[str, str] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Facts, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}
