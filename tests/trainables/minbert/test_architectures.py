"""Other architectures under `encoder: huggingface`: they run as trained, or are refused."""

import json
import shutil

import huggingface_hub
import pytest
import transformers
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import load_file, save_file

from trainables.errors import InputError
from trainables.minbert import fetching
from trainables.minbert.config import pretrained

SMALL = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
SMALL |= {"vocab_size": 30522, "max_position_embeddings": 18}
FROZEN = {"encoder": "huggingface", "tasks": ["sst"], "frozen": {"epochs": 1}}


@pytest.fixture
def checkpoint(tmp_path, tiny_files):
    def save(name, **config):
        kind = getattr(transformers, name)
        kind(kind.config_class(**SMALL, **config)).save_pretrained(tmp_path / name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_files[0].parent)
        tokenizer.save_pretrained(tmp_path / name)
        return tmp_path / name

    return save


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "config", "pooling", "length"),
    [
        ("AlbertForPreTraining", {"embedding_size": 4}, "pooler", 18),
        ("DebertaV2ForSequenceClassification", {"pooler_hidden_size": 8}, "mean", 18),
        ("LongformerForMaskedLM", {"attention_window": 4}, "first_last", 16),
        ("RobertaModel", {}, "pooler", 16),
    ],
)
def test_it_trains_on_texts_of_its_full_length(lab, checkpoint, name, config, pooling, length):
    model = {"model": str(checkpoint(name, **config)), "pooling": pooling}
    facts = lab.run(FROZEN, model, {"finetune": {"epochs": 1}}).facts("sst")
    assert facts["max_length"] == length and facts["cut_texts"]


@pytest.mark.slow
def test_a_classifiers_own_pooler_is_not_taken_for_the_encoders(lab, checkpoint):
    folder = checkpoint("DebertaV2ForSequenceClassification", pooler_hidden_size=8)
    with pytest.raises(InputError, match="no pretrained pooler"):
        lab.fetch(FROZEN, {"model": str(folder), "pooling": "pooler"})


@pytest.mark.parametrize(
    ("change", "renamed", "message"),
    [
        ({}, "mlp", "lacks 4 weight.*intermediate"),
        ({"position_embedding_type": "alibi"}, "intermediate", "alibi, is not implemented"),
        ({"intermediate_size": 4}, "intermediate", "does not have the shape"),
        ({"model_type": "new_bert"}, "intermediate", "cannot load.*new_bert"),
    ],
)
def test_it_never_runs_on_random_weights(lab, checkpoint, change, renamed, message):
    folder = checkpoint("BertModel")
    config, weights = folder / "config.json", folder / "model.safetensors"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    stored = {k.replace("intermediate", renamed): v.clone() for k, v in load_file(weights).items()}
    save_file(stored, weights, {"format": "pt"})
    with pytest.raises(InputError, match=message):
        lab.fetch(FROZEN, {"model": str(folder)})


def test_a_tokenizer_that_needs_a_package_names_it(lab, checkpoint, monkeypatch):
    folder = checkpoint("BertModel")
    shutil.move(folder / "tokenizer.json", folder / "spm.model")
    monkeypatch.setattr(fetching, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install sentencepiece"):
        lab.fetch(FROZEN, {"model": str(folder)})


def test_a_revision_follows_an_at_sign(tiny_bert, tiny_files):
    assert pretrained.model_files(f"{tiny_bert}@{tiny_files[0].parent.name}") == tiny_files


def test_a_gated_model_is_called_so(monkeypatch):
    def refuse(*arguments, **options):
        raise GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", refuse)
    with pytest.raises(InputError, match="is gated"):
        pretrained.model_files("some/gated-model")
