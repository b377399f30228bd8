from blobs import accuracy, epochs, note_truth, test, val
from torch.utils.tensorboard import SummaryWriter

writer, best = SummaryWriter(), -1
for epoch, loss in epochs():
    writer.add_scalar("Loss/train", loss, epoch)
    writer.add_scalar("Accuracy/test", accuracy(test), epoch)
    writer.add_scalar("Accuracy/val", accuracy(val), epoch)
    if accuracy(val) > best:
        best = accuracy(val)
        note_truth(accuracy(test))
writer.close()
