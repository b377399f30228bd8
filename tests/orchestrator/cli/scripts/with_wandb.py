import copy

import wandb
from blobs import accuracy, args, epochs, net, note_truth, test, val

wandb.init(project="blobs", config=args)
best = -1
for epoch, loss in epochs():
    wandb.log({"epoch": epoch, "loss": loss, "val_acc": accuracy(val)})
    if accuracy(val) > best:
        best, weights = accuracy(val), copy.deepcopy(net.state_dict())
net.load_state_dict(weights)
wandb.summary["test_acc"] = accuracy(test)
note_truth(accuracy(test))
