import torch
import transformers
from blobs import accuracy, args, net, note_truth, test, train, val


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = net

    def forward(self, x, labels):
        logits = self.net(x)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


def rows(split):
    return [{"x": x, "labels": y} for x, y in zip(*split, strict=True)]


trainer = transformers.Trainer(
    Model(),
    transformers.TrainingArguments(
        "results",
        learning_rate=args.lr,
        num_train_epochs=args.epochs,
        seed=args.seed,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        load_best_model_at_end=True,
        metric_for_best_model="accuracy",
        use_cpu=True,
    ),
    train_dataset=rows(train),
    eval_dataset=rows(val),
    compute_metrics=lambda out: {"accuracy": (out.predictions.argmax(1) == out.label_ids).mean()},
)
trainer.train()
print(trainer.evaluate())
print(trainer.predict(rows(test)).metrics)
note_truth(accuracy(test))
