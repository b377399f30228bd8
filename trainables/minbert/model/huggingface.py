"""transformers' own encoder behind the interface of ours, for architectures other than BERT."""

from collections.abc import Iterator
from pathlib import Path

from torch import Tensor, nn

from trainables.minbert.config import pretrained
from trainables.minbert.model.batch import Batch


class HuggingFaceEncoder(nn.Module):
    def __init__(self, files: list[Path]) -> None:
        from transformers import AutoModel
        from transformers.utils import logging

        super().__init__()
        logging.set_verbosity_error()  # it would list the pretraining heads that it leaves out
        logging.disable_progress_bar()
        self.model = AutoModel.from_pretrained(
            files[0].parent, dtype="float32", local_files_only=True
        )
        if not pretrained.has_pooler(files):
            self.model.pooler = None  # or transformers would make up a random one
        self.pooler = None if self.model.pooler is None else self.model.pooler.forward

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
