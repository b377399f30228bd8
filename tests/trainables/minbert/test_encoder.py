import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, BertModel

from trainables.minbert.config import pretrained
from trainables.minbert.features.readers import Network, TokenReader
from trainables.minbert.features.tokens import tokenize
from trainables.minbert.hardware import Hardware
from trainables.minbert.model.attention import attend
from trainables.minbert.model.batch import PASS_TOKENS, Batch, by_tokens
from trainables.minbert.model.dropout import dropout
from trainables.minbert.model.encoders import checkpoint_layout, own_encoder
from trainables.minbert.model.pooling import POOLINGS

CPU = Hardware("cpu", "fp32")
PAIRS = [
    ("A gripping film.", "It held me."),
    ("The plot wanders off for an hour, and nobody seems to miss it. " * 4, "Dull."),
    ("Why?", "Is the café on the corner open on Sundays, or only during the week?"),
    ("Good.", "Bad."),
]


@pytest.fixture(scope="module")
def reference(tiny_files):
    folder = tiny_files[0].parent
    columns = map(list, zip(*PAIRS, strict=True))
    inputs = AutoTokenizer.from_pretrained(folder)(*columns, padding=True, return_tensors="pt")
    return BertModel.from_pretrained(folder).eval(), inputs


def layer_outputs(encoder, files, **options):
    tokens = tokenize(files, PAIRS, 512)
    batch = Batch(tokens.lengths, CPU)
    return list(encoder(batch.flat(tokens.gather(np.arange(len(PAIRS)))), batch, **options))


def reader(files, pooling, kind="minbert", hardware=CPU, query=None):
    network = Network(hardware, pooling, query, own_encoder(files, kind, "cpu"))
    return TokenReader(tokenize(files, PAIRS, 512), network)


@pytest.mark.parametrize("kind", ["minbert", "huggingface"])
def test_every_layer_equals_hugging_faces(tiny_files, reference, kind):
    model, inputs = reference
    theirs = model(**inputs, output_hidden_states=True).hidden_states[1:]
    ours = layer_outputs(own_encoder(tiny_files, kind, "cpu"), tiny_files)
    assert inputs["token_type_ids"].any()
    for flat, padded in zip(ours, theirs, strict=True):
        torch.testing.assert_close(flat, padded[inputs["attention_mask"] > 0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("pooling", ["pooler", "mean"])
def test_gradients_equal_hugging_faces(tiny_files, reference, pooling):
    model, inputs = reference
    model.zero_grad()
    output, mask = model(**inputs), inputs["attention_mask"][..., None]
    mean = (output.last_hidden_state * mask).sum(1) / mask.sum(1)
    direction = torch.randn(4, 128, generator=torch.Generator().manual_seed(0)) / 10
    ((output.pooler_output if pooling == "pooler" else mean) * direction).sum().backward()
    ours = reader(tiny_files, pooling)
    (ours.read(np.arange(4)) * direction).sum().backward()
    named = ours.network.encoder.named_parameters()
    grads = checkpoint_layout({name: p.grad for name, p in named if p.grad is not None})
    expected = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    torch.testing.assert_close(grads, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["minbert", "huggingface"])
@pytest.mark.parametrize("pooling", POOLINGS)
def test_pooling_equals_its_definition_on_padded_states(tiny_files, reference, pooling, kind):
    model, inputs = reference
    output = model(**inputs, output_hidden_states=True)
    query = torch.linspace(-0.3, 0.3, 128)
    expected = []
    for row, length in enumerate(inputs["attention_mask"].sum(1)):
        first, last = (output.hidden_states[depth][row, :length] for depth in (1, -1))
        definitions = {
            "mean": last.mean(0),
            "pooler": output.pooler_output[row],
            "cls": last[0],
            "max": last.amax(0),
            "first_last": ((first + last) / 2).mean(0),
            "attention": (last @ query).softmax(0) @ last,
        }
        expected.append(definitions[pooling])
    vectors = reader(tiny_files, pooling, kind, query=query).read_all()
    torch.testing.assert_close(vectors, torch.stack(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_stays_close_to_full(tiny_files, precision):
    half = reader(tiny_files, "mean", hardware=Hardware("cpu", precision)).read_all()
    assert 0 < (half - reader(tiny_files, "mean").read_all()).abs().max() < 0.05


@given(
    st.lists(st.integers(2, 130) | st.just(5), min_size=1, max_size=6),
    st.sampled_from([0.0, 1e-9]),
    st.booleans(),
)
def test_attention_never_crosses_texts_or_reads_filler(lengths, rate, trains):
    batch = Batch(np.array(lengths), Hardware("cpu", "bf16"))
    qkv = torch.randn(batch.size, 3, 2, 4, generator=torch.Generator().manual_seed(0))
    expected = []
    for text in qkv.requires_grad_(trains)[: batch.tokens].split(lengths):
        query, key, value = text.permute(1, 2, 0, 3)
        expected.append(((query @ key.mT / 2).softmax(-1) @ value).transpose(0, 1).flatten(1))
    torch.testing.assert_close(attend(qkv, batch, rate)[: batch.tokens], torch.cat(expected))


@given(st.lists(st.integers(2, 130), min_size=1, max_size=6), st.sampled_from([0.1, 0.6]))
def test_attention_with_dropout_has_autograds_gradient(lengths, rate):
    ours, plain = (Batch(np.array(lengths), Hardware("cpu", "bf16")) for _ in range(2))
    plain.blocks, plain.is_padded = ours.blocks, True  # the same rectangles, and so the same masks
    qkv = torch.randn(ours.size, 3, 2, 4, generator=torch.Generator().manual_seed(0))
    results = []
    for batch in (ours, plain):
        CPU.seed(0)
        output = attend(qkv.requires_grad_(), batch, rate)[: batch.tokens]
        results.append([output, *torch.autograd.grad(output.sin().sum(), qkv)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@given(st.lists(st.integers(2, 512), min_size=1, max_size=60))
def test_batches_by_tokens_hold_every_text_once(lengths):
    lengths = np.array(lengths)
    batches = by_tokens(lengths, "cpu")
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert all(0 < lengths[batch].sum() <= PASS_TOKENS["cpu"] + 512 for batch in batches)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_of_each_column_and_keeps_the_mean(rate):
    CPU.seed(0)
    dropped = dropout(torch.ones(50_001, 4), rate)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([rate] * 4, abs=0.01)
    assert dropped.max().item() == pytest.approx(1 / (1 - rate), rel=1e-3)


def test_a_long_text_is_cut_to_the_limit_and_keeps_its_separator(tiny_files):
    tokens = tokenize(tiny_files, [("word " * 14,), ("word " * 15,)], 16)
    assert tokens.lengths.tolist() == [16, 16]
    assert tokens.cut.tolist() == [False, True]
    assert tokens.sequences[1][-1, 0] == 102


@pytest.mark.parametrize("layout", ["pickled", "sharded"])
def test_older_and_sharded_checkpoints_give_the_same_encoder(tiny_files, tmp_path, layout):
    source = tiny_files[0].parent
    shutil.copy(source / "vocab.txt", tmp_path)
    config, weights = pretrained.read_config(tiny_files), load_file(source / "model.safetensors")
    if layout == "pickled":
        del config["model_type"]
        old = {name.replace("Norm.weight", "Norm.gamma"): w for name, w in weights.items()}
        torch.save(old, tmp_path / "pytorch_model.bin")
    else:
        homes = {name: f"model-{i % 2}-of-2.safetensors" for i, name in enumerate(weights)}
        for file in set(homes.values()):
            save_file({k: w for k, w in weights.items() if homes[k] == file}, tmp_path / file)
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    (tmp_path / "config.json").write_text(json.dumps(config))
    vectors = reader(pretrained.model_files(str(tmp_path)), "pooler").read_all()
    torch.testing.assert_close(vectors, reader(tiny_files, "pooler").read_all())


def test_a_gpu_batch_is_bounded_with_its_padding():
    lengths = np.array([13] * 5000 + [512])
    batches = by_tokens(lengths, "cuda")
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert max(len(batch) * lengths[batch].max() for batch in batches) <= PASS_TOKENS["cuda"]
