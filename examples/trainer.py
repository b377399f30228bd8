"""A Hugging Face Trainer script on the model-written sample, with one line for a sweep."""

import argparse

import pandas as pd
import transformers

from trainables.data.sources import SAMPLE
from trainables.reporting import TrainerCallback

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
parser.add_argument("--lr", type=float, default=3e-4)
parser.add_argument("--schedule", default="linear")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

transformers.set_seed(args.seed)
tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)


def read(name: str) -> list[dict[str, object]]:
    rows = pd.read_csv(SAMPLE / name, sep="\t").sample(frac=1, random_state=0).itertuples()
    return [
        {**tokenizer(row.sentence, truncation=True, max_length=64), "label": row.sentiment}
        for row in rows
    ]


def accuracy(output: transformers.EvalPrediction) -> dict[str, float]:
    return {"accuracy": (output.predictions.argmax(1) == output.label_ids).mean()}


rows, test = read("ids-cfimdb-train.csv"), read("ids-cfimdb-dev.csv")
trainer = transformers.Trainer(
    transformers.AutoModelForSequenceClassification.from_pretrained(args.model, num_labels=2),
    transformers.TrainingArguments(
        "runs/checkpoints",
        learning_rate=args.lr,
        lr_scheduler_type=args.schedule,
        num_train_epochs=args.epochs,
        seed=args.seed,
        eval_strategy="epoch",
        save_strategy="no",
    ),
    train_dataset=rows[40:],
    eval_dataset=rows[:40],
    processing_class=tokenizer,
    compute_metrics=accuracy,
    callbacks=[TrainerCallback()],  # the one line that a sweep needs
)
trainer.train()
print(trainer.predict(test).metrics)
