"""transformers' own encoder behind the interface of ours, for architectures other than BERT."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from trainables.errors import InputError
from trainables.minbert.model.batch import Batch


class HuggingFaceEncoder(nn.Module):
    def __init__(self, files: list[Path]) -> None:
        from transformers import AutoModel
        from transformers.utils import logging

        super().__init__()
        logging.set_verbosity_error()  # it would list the pretraining heads that it leaves out
        logging.disable_progress_bar()
        self.model, loaded = AutoModel.from_pretrained(
            files[0].parent,
            dtype="float32",
            local_files_only=True,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # refused below, in words that name the weight
        )
        if fault := _loading_fault(self.model, loaded):
            raise InputError(
                f"transformers would not run the checkpoint in {files[0].parent} as it was "
                f"trained: {fault}. Models that bring their own code are not supported.",
                "model",
            )
        if not hasattr(self.model, "pooler") or loaded["missing_keys"]:
            self.model.pooler = None  # or transformers would make up a random one
        self.pooler = None if self.model.pooler is None else self.model.pooler.forward

    @property
    def skipped_positions(self) -> int:
        """Count the unusable positions: RoBERTa and its kin start after the padding index."""
        table = getattr(getattr(self.model, "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        return 0 if padding is None else padding + 1

    def forward(
        self, inputs: Tensor, batch: Batch, rate: float = 0.0, skip: int = 0, cls_only: bool = False
    ) -> Iterator[Tensor]:
        assert not skip
        self._set_dropout(rate)
        block, config = batch.one_block, self.model.config
        (mask,) = block.masks
        ids, segments = inputs[block.slots].long().unflatten(0, mask.shape).unbind(2)
        extra = {"token_type_ids": segments} if getattr(config, "type_vocab_size", 0) > 1 else {}
        ids = ids.masked_fill(~mask, config.pad_token_id or 0)
        output = self.model(ids, attention_mask=mask.long(), output_hidden_states=True, **extra)
        for states in output.hidden_states[1:-1]:
            yield states.flatten(0, 1)[block.token_slots]
        last = output.last_hidden_state
        yield last[:, 0] if cls_only else last.flatten(0, 1)[block.token_slots]

    def _set_dropout(self, rate: float) -> None:
        self.model.train(rate > 0)
        for module in self.model.modules():
            if isinstance(module, nn.Dropout):
                module.p = rate

    def pool(self, cls: Tensor) -> Tensor:
        assert self.pooler is not None
        # ALBERT's pooler is a bare linear layer; the others pick the first token themselves.
        is_bare = isinstance(self.model.pooler, nn.Linear)
        return self.pooler(cls).tanh() if is_bare else self.pooler(cls[:, None])


def _loading_fault(model: Any, loaded: dict[str, Any]) -> str | None:
    """Return how the loaded model differs from its checkpoint, or None if it does not.

    transformers fills a weight that it does not find with random numbers, without an error.
    """
    if missing := sorted(name for name in loaded["missing_keys"] if not name.startswith("pooler.")):
        return f"it lacks {len(missing)} weight(s), such as {missing[0]}"
    for name, *_ in sorted(loaded["mismatched_keys"]):
        return f"{name} does not have the shape that its config gives"
    positions = getattr(model.config, "position_embedding_type", "absolute")
    if positions != "absolute" and not hasattr(type(model.config)(), "position_embedding_type"):
        return f"its position_embedding_type, {positions}, is not implemented"
    return None
