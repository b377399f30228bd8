import lightning
import torch
from blobs import accuracy, args, loader, net, note_truth, test, train, val


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = net

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_acc", accuracy(batch), prog_bar=True)

    def test_step(self, batch):
        self.log("test_acc", accuracy(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), args.lr)


best = lightning.pytorch.callbacks.ModelCheckpoint(monitor="val_acc", mode="max")
trainer = lightning.Trainer(max_epochs=args.epochs, callbacks=[best], accelerator="cpu")
trainer.fit(Model(), loader(train), loader(val))
trainer.test(dataloaders=loader(test), ckpt_path="best")
note_truth(accuracy(test))
